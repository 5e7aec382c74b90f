"""The device count changes nothing: not the step, and not a score."""

import dataclasses
import json

import flax.linen as nn
import gradients as worker
import jax
import numpy as np
import pytest
from helpers import Small, noise, tiny_config
from processes import finish, free_port, launch

from experiments.scaling import collectives
from stripjax import Detector, InputError
from stripjax.config import flatten
from stripjax.data.order import Order
from stripjax.data.prepare import prepare
from stripjax.models.head import Head
from stripjax.ops.collectives import BATCH_AXIS
from stripjax.training.checkpoints import Checkpoints
from stripjax.training.parallel import Parallel
from stripjax.training.setup import Setup, check_batch_size
from stripjax.training.start import start

SHALLOW = "shallow,float32"
SPREADS = ["jit,2", "jit,4", "pmap,1", "pmap,2", "pmap,4"]
DEEP = {"yolov5s,float32": 1e-4, "papers,float64": 1e-9}


def by_case(*paths):
    cases = {}
    for path in paths:
        for name, array in np.load(path).items():
            case, key = name.split(" ", 1)
            cases.setdefault(case, {})[key] = array
    return cases


def assert_agree(found, wanted, tolerance):
    """Holds every array, not just their sum, to the relative tolerance."""
    assert found.keys() == wanted.keys()
    assert (wanted["[1]"] > 0).all()  # the loss terms
    for key, array in wanted.items():
        assert np.linalg.norm(found[key] - array) <= tolerance * np.linalg.norm(array), key


@pytest.fixture(scope="module")
def one_host(steel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    jobs = {
        folder / "a.npz": [f"{SHALLOW},{spread}" for spread in ["jit,1", *SPREADS]],
        folder / "b.npz": [f"{case},jit,{devices}" for case in DEEP for devices in (1, 4)],
    }
    started = [
        launch([steel, out, *cases], worker.__file__, JAX_NUM_CPU_DEVICES=4)
        for out, cases in jobs.items()
    ]
    for status, text in finish(*started):
        assert status == 0, text
    return by_case(*jobs)


@pytest.mark.parametrize("spread", SPREADS)
def test_gradients_loss_and_statistics_are_those_of_one_device(one_host, spread):
    assert_agree(one_host[f"{SHALLOW},{spread}"], one_host[f"{SHALLOW},jit,1"], 1e-4)


@pytest.mark.parametrize("case", DEEP)
def test_whole_networks_agree_too(one_host, case):
    assert_agree(one_host[f"{case},jit,4"], one_host[f"{case},jit,1"], DEEP[case])


def test_two_hosts_give_the_gradients_of_one_device(one_host, steel, tmp_path):
    port, cases = free_port(), [f"{SHALLOW},jit,4", f"{SHALLOW},pmap,4"]
    outs = [tmp_path / f"{host}.npz" for host in range(2)]
    hosts = [launch([steel, outs[i], *cases, port, i], worker.__file__) for i in range(2)]
    for status, text in finish(*hosts):
        assert status == 0, text
    first, second = map(by_case, outs)
    for case in cases:
        assert_agree(first[case], one_host[f"{SHALLOW},jit,1"], 1e-4)
        assert_agree(second[case], first[case], 0)


class WithFlaxNorm(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        x = nn.Conv(4, (3, 3), use_bias=False)(images)
        x = nn.silu(nn.BatchNorm(use_running_average=not train)(x))
        return [Head(6, s)(nn.avg_pool(x, (s, s), (s, s))) for s in (8, 16, 32)]


def test_flaxs_batch_norm_in_a_module_of_ones_own_is_synchronised(steel):
    built = worker.build(worker.narrow("yolov5s", steel), WithFlaxNorm())
    one, two = (worker.gradients(*built, "float64", "jit", devices) for devices in (1, 2))
    assert_agree(two, one, 1e-9)


def test_per_device_statistics_are_the_mean_of_each_devices_own(steel):
    config = worker.narrow("yolov5s", steel)
    config.sync_batch_norm = False
    setup, state = worker.build(config, Small(6))
    batch = jax.jit(setup.pipeline.finish)(setup.pipeline.store(), setup.order.plan(0))

    def statistics(_, state, batch):
        return setup.step.gradients(state, batch)[2]

    def on(devices, rows):
        share = jax.tree.map(lambda array: np.asarray(array)[rows], batch)
        return jax.device_get(
            Parallel(statistics, "jit", jax.devices()[:devices])((), state, share)
        )

    halves = jax.tree.map(lambda a, b: (a + b) / 2, on(1, slice(4)), on(1, slice(4, 8)))
    found, whole = on(2, slice(8)), on(1, slice(8))
    close = jax.tree.map(lambda a, b: np.allclose(a, b, rtol=1e-5, atol=1e-8), found, halves)
    assert jax.tree.all(close)
    assert not jax.tree.all(jax.tree.map(np.allclose, found, whole))


@pytest.mark.parametrize(("mode", "synchronised"), [("jit", True), ("pmap", True), ("jit", False)])
@pytest.mark.usefixtures("optimised")
def test_the_step_sends_only_gradients_statistics_and_counts(run, steel, mode, synchronised):
    config = tiny_config(steel)
    config.sync_batch_norm = synchronised
    setup, state = worker.build(config, None if mode == "jit" and synchronised else Small(6))
    step = Parallel(setup.step, mode, jax.devices())
    arguments = step.replicate((state, setup.pipeline.store()))
    found = collectives(step.compile(*arguments, setup.order.plan(0)))

    weights, statistics = (jax.tree.leaves(state.variables[k]) for k in ("params", "batch_stats"))
    passes = 2 if synchronised else 1  # forward and backward, or one average
    numbers = sum(a.size for a in weights) + passes * sum(a.size for a in statistics) + 3 + 3
    assert {each.kind for each in found} == {"all-reduce"}
    assert sum(each.size for each in found) == 4 * numbers
    assert len(found) <= len(statistics) * synchronised + 4


def test_an_all_gather_would_be_counted():
    step = Parallel(lambda *a: jax.lax.all_gather(a[2], BATCH_AXIS), "jit", jax.devices())
    assert collectives(step.compile((), (), noise(0, 4, 5, 3))) == [("all-gather", 60)]


@pytest.mark.parametrize(("size", "hint"), [(7, "try 6 or 8"), (1, "try 2")])
def test_a_batch_that_does_not_divide_gets_sizes_that_do(size, hint):
    with pytest.raises(InputError, match=f"{size} does not divide by 2 devices; {hint}$"):
        check_batch_size(size)


@pytest.mark.parametrize("count", [1, 2, 7, 9, 17])
def test_sharded_detection_gives_each_image_its_own_result_once(run, steel, count):
    paths = sorted(steel.rglob("*.png"))[::7][:count]
    shared = Detector.load(run, devices=jax.devices())(paths, 0.01)
    alone = Detector.load(run)(paths, 0.01)
    assert len(shared) == count
    for a, b in zip(shared, alone, strict=True):
        np.testing.assert_array_equal(a.boxes, b.boxes)
        np.testing.assert_array_equal(a.scores, b.scores)
    assert len({found.scores.tobytes() for found in shared}) == count


def test_eval_scores_alike_on_two_devices_and_on_five(run, steel, command):
    words = ["eval", run, "--data", steel, "--json"]
    [(status, text)] = finish(launch(words, JAX_NUM_CPU_DEVICES=5))
    assert status == 0, text
    five, two = json.loads(text.splitlines()[-1]), json.loads(command(*words)[1])
    assert five["images"] == 12
    for key, interval in five.pop("intervals").items():
        assert interval == pytest.approx(two["intervals"][key], abs=1e-5)
    del two["intervals"]
    assert flatten(five) == pytest.approx(flatten(two), abs=1e-5)


def test_the_seed_changes_weights_and_batches_but_not_the_split(brief, tmp_path):
    def begin(seed):
        brief.seed = seed
        setup = Setup.build(brief, prepare(brief.data, tmp_path), Small(2))
        weights = jax.tree.leaves(start(setup, Checkpoints(tmp_path)).state.variables["params"])
        return setup, [array for array in weights if array.ndim == 4]

    (setup, kernels), (other, other_kernels) = begin(0), begin(1)
    assert other.data.fingerprints == setup.data.fingerprints
    assert not any(map(np.array_equal, kernels, other_kernels))

    plan, other_plan = setup.order.plan(0), other.order.plan(0)
    assert not np.array_equal(plan.indices[:, 0], other_plan.indices[:, 0])
    finish_batch, store = jax.jit(setup.pipeline.finish), setup.pipeline.store()
    same_images = other_plan._replace(indices=plan.indices)
    ours, theirs = (finish_batch(store, each).images for each in (plan, same_images))
    assert (ours != theirs).any(axis=(1, 2, 3)).all()


def test_the_hosts_rows_make_up_the_batch():
    order = Order(seed=0, images=50, batch_size=8, ssie_copies=2)
    shares = [dataclasses.replace(order, host=host, hosts=4).plan(9) for host in range(4)]
    for whole, *parts in zip(order.plan(9), *shares, strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), whole)
