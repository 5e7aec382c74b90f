"""Saves one batch's raw gradients, loss and statistics on several devices, for `test_devices.py`.

    gradients.py DATA OUT.npz CASE... [PORT HOST]

A case is NETWORK,PRECISION,PARALLEL,DEVICES.
"""

import dataclasses
import sys
from pathlib import Path

import jax
import numpy as np

from stripjax import cluster, load_config
from stripjax.data.prepare import prepare
from stripjax.training.parallel import Parallel
from stripjax.training.setup import Setup


def narrow(name, data):
    """YOLOv5s with few channels; or for "papers", with the blocks of CG-Net and FPD at once."""
    config = load_config("cgnet_neu" if name == "papers" else name)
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
    anchors = np.array(config.anchors.sizes, np.float32)
    return setup, jax.device_get(jax.jit(setup.initial_state)(0, anchors))


def gradients(setup, state, precision, mode, devices):
    step = dataclasses.replace(setup.step, precision=precision)

    def raw(_, kept, feed):
        (state, store), (plan, has_boxes) = kept, feed
        batch = setup.pipeline.finish(store, plan)
        return step.gradients(state, batch._replace(valid=batch.valid & has_boxes[:, None]))

    # Whole devices, and the first of two hosts, get no box at all.
    has_boxes = np.split(np.arange(8) >= 5, jax.process_count())[jax.process_index()]
    parallel = Parallel(raw, mode, jax.devices()[:devices])
    with jax.enable_x64(precision == "float64"):
        state = jax.tree.map(lambda array: array.astype(precision), state)
        kept = parallel.replicate((state, setup.pipeline.store()))
        found = jax.device_get(parallel((), kept, (setup.order.plan(0), has_boxes)))
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(found)}


if __name__ == "__main__":
    data, out, *cases = sys.argv[1:]
    if cases[-1].isdecimal():
        *cases, port, host = cases
        cluster.join(f"localhost:{port}", 2, int(host))
    built, arrays = {}, {}
    for case in cases:
        name, precision, mode, devices = case.split(",")
        built[name] = built.get(name) or build(narrow(name, data))
        found = gradients(*built[name], precision, mode, int(devices))
        arrays |= {f"{case} {key}": array for key, array in found.items()}
    np.savez(out, **arrays)
