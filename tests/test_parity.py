"""The networks, the loss and the optimiser against their PyTorch twin."""

import json

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import NARROW, squares_config

from stripjax import load_config, twin
from stripjax.data.augment import Batch
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network
from stripjax.models.state_dict import from_state_dict, to_state_dict
from stripjax.nn import conv, pyramids, resnet
from stripjax.parity import Comparison, compare, compare_network, inputs
from stripjax.parity.modules import Pair
from stripjax.parity.precision import Precision
from stripjax.training.loss import AnchorLoss
from stripjax.training.optimiser import Optimiser
from stripjax.training.vectors import pack, unpack
from stripjax.twin.conv import DeformConv, Separable, deform_conv2d, in_steps
from stripjax.twin.resnet import ResNetStem
from stripjax.twin.stages import ATPF, SPPF

SIZE = ["--config.image_size=64,96", "--config.batch_size=3"]


def narrow(name):
    config = load_config(name)
    config.model.update(NARROW)
    config.image_size, config.batch_size = (64, 96), 3
    return config


@pytest.mark.parametrize("name", ["cgnet_neu", "fpd_neu"])
def test_the_papers_networks_agree_over_twenty_steps(name):
    result = compare_network(narrow(name), precisions=["float64"])
    assert result.passed, str(result)
    assert len(result.notes) == 1 + (name == "fpd_neu")  # so no layer went unpaired
    assert len(result.select("float64", "curve")) == 20
    assert min(found.limit for found in result.differences) == 1e-9


def test_a_wrong_optimiser_fails_but_a_chaotic_run_does_not(monkeypatch):
    config = narrow("yolov5s_neu")
    config.model.neck_depth, config.image_size, config.batch_size = 0, 32, 2
    result = compare_network(config, precisions=["float64"], steps=50)
    curve = result.select("float64", "curve")
    assert curve[-1].relative > 1e-6  # batch norm over two values amplifies rounding
    assert (result.passed, curve[1].limit, curve[-1].limit) == (True, 1e-6, None)
    assert "is chaotic" in result.notes[-1]

    monkeypatch.setattr(twin.Optimiser, "_warmed", lambda self, start, end: end)
    first = compare_network(config, precisions=["float64"], steps=50).first_divergence
    assert (first.part, first.name) == ("curve", "step 2")


def test_the_command_on_a_trained_yolov5_and_real_images(command, run, steel, monkeypatch):
    words = ["parity", "--config=base", "--model", run, "--data", steel, *SIZE]
    words += ["--precision", "float32", "--steps=6"]
    status, out, _ = command(*words, "--json")
    report = json.loads(out)
    assert (status, report["passed"], report["first_divergence"]) == (0, True, None)
    assert {row["part"] for row in report["layers"]} == {"inference", "training", "gradients"}
    assert [row["name"] for row in report["loss"]] == ["box", "objectness", "classes"]
    for section in ("layers", "detections", "curve", "weights"):
        assert 0 < np.median([row["relative"] for row in report[section]]) < 1e-3
    assert "differs from the config's" in report["notes"][0]

    monkeypatch.setattr("stripjax.twin.loss.BALANCE", (4.0, 1.0, 0.5))
    status, out, _ = command(*words, "--steps=0")
    assert status == 1
    assert "FAILED. The first difference is in the loss's objectness term" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--model", "nowhere"], "nowhere: no such model file"),
        (["--data", "nowhere"], "nowhere"),
        (["--steps=-1"], "steps: must be 0 or more"),
        (["--plot", "errors.jpg"], "errors.jpg: a plot's name must end in"),
        (["--config.image_size=32", "--config.batch_size=1"], "one 32 px image is too few"),
    ],
)
def test_bad_input(command, words, message):
    status, out, err = command("parity", "--config=demo", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_real_labels_are_numbered_as_in_the_model(squares):
    config = squares_config(squares)
    (own,), names = inputs.real_batches(config, None, 1)
    (renumbered,), _ = inputs.real_batches(config, ["pit", "scale", "dark"], 1)
    assert (names, set(own.labels[own.valid])) == (("dark", "light"), {0, 1})
    np.testing.assert_array_equal(renumbered.labels, 2 - own.labels)


def with_random_weights(module, *shape):
    images = np.random.default_rng(0).random(shape, np.float32)
    inputs.randomise(module, torch.tensor(images).permute(0, 3, 1, 2), 0)
    return from_state_dict(module.state_dict()), images


class Same(twin.conv.Conv):
    def forward(self, x):
        return super().forward(F.pad(x, (0, 1, 0, 1)))


def same_padding(network, monkeypatch):
    network.neck.down3.__class__ = Same
    network.neck.down3.padding = (0, 0)


def swapped_offsets(network, monkeypatch):
    def swapped(x, offsets, *args, **kwargs):
        offsets = offsets.unflatten(1, (-1, 2)).flip(2).flatten(1, 2)
        return deform_conv2d(x, offsets, *args, **kwargs)

    monkeypatch.setattr("stripjax.twin.conv.deform_conv2d", swapped)


def wrong_epsilon(network, monkeypatch):
    network.backbone.stage4.bypass.norm.eps = 1e-5


def transposed_carafe(network, monkeypatch):
    kernels = twin.fusion.Carafe.kernels

    def transposed(self, x):
        return kernels(self, x).unflatten(1, (5, 5)).transpose(1, 2).flatten(1, 2)

    monkeypatch.setattr(twin.fusion.Carafe, "kernels", transposed)


@pytest.mark.parametrize(
    ("plant", "layer"),
    [
        (lambda network, monkeypatch: None, None),
        (same_padding, "neck/down3"),
        (swapped_offsets, "backbone/down2"),
        (wrong_epsilon, "backbone/stage4/bypass/norm"),
        (transposed_carafe, "neck/up5"),
    ],
)
def test_a_planted_fault_is_located_even_in_float32(plant, layer, monkeypatch):
    design = Architecture(**NARROW, neck_depth=0, deformable=True, upsample="carafe")
    network = twin.Network(design, 2)
    variables, images = with_random_weights(network, 3, 64, 96, 3)
    plant(network, monkeypatch)
    result, precision = Comparison(), Precision("float32")
    with precision.active():
        pair = Pair(Network(design, 2), variables, network, precision, {}, lambda train: {})
        pair.compare_outputs([images], "inference", result)
    assert (result.first_divergence and result.first_divergence.layer) == layer


@pytest.mark.parametrize("attention", ["se", "cbam", "eca"])
def test_the_other_attentions(attention):
    theirs = ATPF(64, attention)
    variables, images = with_random_weights(theirs, 2, 5, 7, 64)
    result = compare(pyramids.ATPF(attention), variables, theirs, images, precisions=["float64"])
    assert (result.passed, result.notes) == (True, [])


def test_resnets_stem_is_compared_as_one_layer():
    theirs = ResNetStem(3, 4)
    variables, images = with_random_weights(theirs, 2, 12, 16, 3)
    result = compare(resnet.ResNetStem(4, 3), variables, theirs, images, precisions=["float64"])
    assert (result.passed, result.notes) == (True, [])


def test_the_twin_has_the_arrays_of_every_switch():
    switches = [
        {"channels": 1, "stem": "focus", "ghost": True, "deformable": True, "fusion": "bifpn"},
        {"backbone_block": "csbl", "neck_block": "cg2", "fusion": "weighted_last", "asff": True},
        {"ghost": True, "neck_depth": 2, "depths": (1, 2, 1, 3), "neck_widths": (6, 10, 14)},
        {"stem": "patch", "backbone_block": "residual", "depths": (0, 2, 1, 0)},
        {"stem": "resnet", "widths": (8, 16, 16, 32, 32), "depths": (1, 2, 1, 0)},
        {"stem": "patch", "deformable": True, "neck_block": "residual", "fusion": "bifpn"},
        {"bottom_up": False, "neck_widths": (6, 10, 10), "asff": True},
    ]
    for switch in switches:
        design = Architecture(**NARROW | switch)
        network = twin.Network(design, 1)
        found = jax.tree.map(np.shape, from_state_dict(network.state_dict()))
        assert found == jax.tree.map(np.shape, Network(design, 1).variable_shapes())
        assert network(torch.zeros(2, design.channels, 32, 64))[1].shape == (2, 2, 4, 3, 6)


def test_ties_in_pooling_change_no_weights_gradient():
    """JAX shares a tie's gradient and PyTorch gives it to the first, but ties have like causes."""
    theirs = SPPF(8, extended=True)
    variables, images = with_random_weights(theirs, 2, 9, 9, 8)
    images[:, :, 2:] = images[:, :, 2:3]
    result = compare(pyramids.SPPF(True), variables, theirs, images, precisions=["float64"])
    assert result.passed, str(result)


def test_zero_offsets_have_the_gradient_that_torchvision_gives():
    """Training starts there, on the kink of bilinear sampling and with taps on the border."""
    theirs = DeformConv(3, 4, 3, 2)
    images = np.random.default_rng(0).random((2, 6, 8, 3))
    variables = from_state_dict(theirs.state_dict())
    result = compare(
        conv.DeformableConv(4, 3, 2), variables, theirs, images, precisions=["float64"]
    )
    assert result.passed, str(result)


def test_integer_kernels_are_moved_off_ties_without_changing_their_value():
    layer = Separable(40)  # a whole block of inputs and part of another
    with torch.no_grad():
        layer.weight[:, ::32] = 1.27
        layer.weight[:, 1], layer.weight[:, 33] = 0.104999, -0.205001
    before = in_steps(layer.weight)[0].round()
    assert inputs.settle_integer_kernels(layer) >= 80
    after = in_steps(layer.weight)[0]
    assert torch.equal(after.round(), before)
    assert (after - before).abs().max() < 0.4991


@pytest.mark.usefixtures("optimised")
def test_the_losses_agree_at_a_size_that_the_compiler_vectorises():
    config = load_config("base")
    config.image_size, config.batch_size = 224, 32
    (batch,), rng = inputs.random_batches(config, 6, 1), np.random.default_rng(0)
    levels = [rng.standard_normal((32, side, side, 3, 11), np.float32) for side in (28, 14, 7)]
    anchors = np.array(config.anchors.sizes, np.float32)
    ours = jax.jit(AnchorLoss(0.05, 1, 0.5, 4))(levels, batch, anchors)
    columns = np.nonzero(batch.valid)[0], batch.boxes[batch.valid], batch.labels[batch.valid]
    targets = twin.Targets(*map(torch.tensor, columns))
    theirs = twin.loss_terms(
        list(map(torch.tensor, levels)), targets, torch.tensor(anchors), config.loss
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("classes", [1, 3])
def test_the_losses_agree_on_cell_edges_borders_and_empty_batches(classes, float64):
    rng, config = np.random.default_rng(classes), load_config("base")
    anchors, ours = np.array(config.anchors.sizes, float), jax.jit(AnchorLoss(0.05, 1, 0.5, 4))
    for share in (0, 0.1, *[0.8] * 10):
        corners = np.sort(rng.integers(0, (25, 17), (2, 9, 2, 2)), axis=2) * 4.0
        boxes = corners.reshape(2, 9, 4)
        valid = (rng.random((2, 9)) < share) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
        batch = Batch(np.zeros((2, 64, 96, 1)), boxes, rng.integers(classes, size=(2, 9)), valid)
        levels = [rng.normal(size=(2, 64 // s, 96 // s, 3, 5 + classes)) for s in (8, 16, 32)]
        columns = np.nonzero(valid)[0], boxes[valid], batch.labels[valid]
        theirs = twin.loss_terms(
            list(map(torch.tensor, levels)),
            twin.Targets(*map(torch.tensor, columns)),
            torch.tensor(anchors),
            config.loss,
        )
        np.testing.assert_allclose(ours(levels, batch, anchors), theirs, rtol=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {"warmup_min_steps": 10},
        {"warmup_min_steps": 0, "warmup_epochs": 0},
        {"momentum": 0.0},
        {"warmup_momentum": 0.0},
        {"schedule": "linear"},
        {"method": "muon", "weight_decay": 0.1},
        {"method": "muon", "schedule": "cosine", "nominal_batch": 1},
    ],
)
def test_the_optimisers_agree_through_a_whole_schedule(changes, float64):
    config, rng = load_config("base"), np.random.default_rng(0)
    config.epochs, config.batch_size = 9, 24
    config.optimiser.update({"warmup_epochs": 1, "warmup_min_steps": 8, "ema_ramp": 5} | changes)
    module = DeformConv(2, 3, 3, 1).double()
    theirs = twin.Optimiser(module, config, 4)
    ours = Optimiser(**config.optimiser, batch_size=24, epochs=9, steps_per_epoch=4)
    variables = jax.tree.map(np.copy, from_state_dict(module.state_dict()))
    state, update = Precision("float64").arrays(ours.init(variables)), jax.jit(ours.update)
    for step in range(36):
        size = rng.choice([0.01, 3])  # below and above the clipping norm
        slopes = jax.tree.map(lambda x, s=size: rng.normal(0, s, x.shape), variables["params"])
        variables, state = update(np.int64(step), pack({"params": slopes}), variables, state)
        for key, slope in to_state_dict({"params": slopes}).items():
            module.get_parameter(key).backward(torch.tensor(slope))
        theirs.step()
    for tree, twins in ((variables, module), (unpack(state.ema, variables), theirs.average.module)):
        for key, array in to_state_dict(tree).items():
            np.testing.assert_allclose(array, twins.state_dict()[key], atol=1e-12, rtol=0)
