"""Whether a step fits in a device's memory, and what to do if it does not."""

import jax
import psutil
from ml_collections import ConfigDict

from stripjax.errors import TrainingError


def require_room(step_bytes: int, config: ConfigDict, pipeline: str) -> None:
    """Checks beforehand: a GPU's allocator prints pages as it fails, and Linux just kills."""
    devices = jax.local_devices()
    if stats := devices[0].memory_stats():
        free = stats["bytes_limit"] - stats["bytes_in_use"]
    else:
        free = (psutil.virtual_memory().available + psutil.swap_memory().free) // len(devices)
    if step_bytes > free:
        raise TrainingError(
            f"out of device memory: a step needs {step_bytes / 1e9:.1f} GB on each device, and "
            f"{free / 1e9:.1f} GB is free. {advice(config, pipeline, 0.9 * free / step_bytes)}"
        )


def advice(config: ConfigDict, pipeline: str, share_that_fits: float = 0.5) -> str:
    devices = jax.device_count()
    remedies = ["a smaller image_size", "more devices"]
    if each := int(config.batch_size // devices * share_that_fits):
        batch = devices * 2 ** (each.bit_length() - 1)
        summed = f"gradients are still summed to {config.optimiser.nominal_batch} images"
        note = f" ({summed})" if batch < config.optimiser.nominal_batch else ""
        remedies.insert(0, f"--config.batch_size={batch}{note}")
    if pipeline == "resident":
        remedies.append("--config.data.pipeline=tfdata to keep the images off the device")
    return f"Try {', or '.join(remedies)}; and check that no other program holds the memory"
