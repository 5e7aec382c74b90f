"""The one step function, on one device and on two."""

import jax
import numpy as np
import pytest
from helpers import tiny_config

from stripjax.data.prepare import prepare
from stripjax.training.setup import Setup
from stripjax.training.step import Parallel

# The step donates its whole state; the function here returns only part of it.
pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers")


@pytest.fixture(scope="module")
def gradients(steel):
    config = tiny_config(steel)
    config.model.widths, config.model.neck_widths = (4, 4, 8, 8, 8), (8, 8, 8)
    setup = Setup.build(config, prepare(config.data, steel), None)
    anchors = np.array(config.anchors.sizes, np.float32)
    state = jax.device_get(jax.jit(setup.initial_state)(0, anchors))

    def raw(state, store, feed):
        batch = setup.pipeline.finish(store, feed)
        # Leaves the first device's images without boxes, by a mark that does not depend on devices.
        batch = batch._replace(valid=batch.valid & (feed.seed[:, None] > 0))
        return setup.step.gradients(state, batch)

    def on(mode, count):
        parallel = Parallel(raw, mode, jax.devices()[:count])
        plan = setup.order.plan(0)._replace(seed=np.arange(8, dtype=np.uint32) // 4)
        return jax.device_get(parallel(*parallel.replicate((state, setup.pipeline.store())), plan))

    return on("jit", 1), on


@pytest.mark.parametrize("mode", ["jit", "pmap"])
def test_two_devices_give_the_gradients_loss_and_statistics_of_one(gradients, mode):
    alone, on = gradients
    assert (alone[1] > 0).all()
    for one, two in zip(jax.tree.leaves(alone), jax.tree.leaves(on(mode, 2)), strict=True):
        assert np.linalg.norm(one - two) <= 1e-3 * np.linalg.norm(one) + 1e-7
