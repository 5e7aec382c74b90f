"""Saves one batch's raw gradients, loss and statistics on several devices, for `test_devices.py`.

    gradients.py DATA OUT.npz CASE... [PORT HOST]

A case is NETWORK,PRECISION,PARALLEL,DEVICES, where NETWORK is shallow, yolov5s or papers.
"""

import dataclasses
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from helpers import Small

from stripjax import cluster, load_config
from stripjax.data.prepare import prepare
from stripjax.nn.conv import Conv
from stripjax.training.anchors import given_anchors
from stripjax.training.parallel import Parallel
from stripjax.training.setup import Setup


class Shallow(nn.Module):
    """Enough layers for a wrong scale or statistic to show, and quick to compile."""

    @nn.compact
    def __call__(self, images, train=False):
        return Small(6)(Conv(8, 3)(images, train), train)


def narrow(name, data):
    """YOLOv5s with few channels; or for "papers", with the blocks of CG-Net and FPD at once."""
    config = load_config("cgnet_neu" if name == "papers" else "yolov5s_neu")
    if name == "papers":
        config.model.update(neck_block="csbl", cbam=True, upsample="carafe", asff=True)
    else:
        config.model.neck_depth = 0
    config.data.path, config.batch_size, config.image_size = str(data), 8, (96, 128)
    config.model.widths, config.model.neck_widths = (8, 8, 16, 16, 16), (16, 16, 16)
    config.model.depths = (1, 1, 1, 1)
    return config


def build(config, model=None):
    setup = Setup.build(config, prepare(config.data, Path()), model)
    anchors = given_anchors(setup.config)
    return setup, setup.step.init(jax.device_get(jax.jit(setup.random_variables)(0)), anchors)


def gradients(setup, state, precision, mode, devices):
    step = dataclasses.replace(setup.step, precision=precision)

    batch = jax.device_get(
        jax.jit(setup.pipeline.finish)(setup.pipeline.store(), setup.order.plan(0))
    )
    # Whole devices, and the first of two hosts, get no box at all.
    has_boxes = np.split(np.arange(8) >= 5, jax.process_count())[jax.process_index()]
    batch = batch._replace(valid=batch.valid & has_boxes[:, None])
    parallel = Parallel(lambda _, *args: step.gradients(*args), mode, jax.devices()[:devices])
    with jax.enable_x64(precision == "float64"):
        state = parallel.replicate(jax.tree.map(lambda array: array.astype(precision), state))
        found = jax.device_get(parallel((), state, batch))
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(found)}


if __name__ == "__main__":
    data, out, *cases = sys.argv[1:]
    if cases[-1].isdecimal():
        *cases, port, host = cases
        cluster.join(f"localhost:{port}", 2, int(host))
    built, arrays = {}, {}
    for case in cases:
        name, precision, mode, devices = case.split(",")
        built[name] = built.get(name) or build(
            narrow(name, data), Shallow() if name == "shallow" else None
        )
        found = gradients(*built[name], precision, mode, int(devices))
        arrays |= {f"{case} {key}": array for key, array in found.items()}
    np.savez(out, **arrays)
