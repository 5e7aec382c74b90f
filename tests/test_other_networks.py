"""The networks that the papers compare with."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import OTHER_NETWORKS, random_boxes

from stripjax import InputError, load_config, twin
from stripjax.config import check, override
from stripjax.data.augment import Batch
from stripjax.models.architecture import Architecture
from stripjax.models.cost import describe
from stripjax.models.head import decode
from stripjax.models.network import Network
from stripjax.models.state_dict import from_state_dict
from stripjax.ops.depthwise import strided_depthwise_conv
from stripjax.ops.forms import textbook
from stripjax.ops.pooling import pool_pairs
from stripjax.training.loss import AnchorLoss
from stripjax.twin.backbones import Backbone
from stripjax.twin.detect import decode as twin_decode
from stripjax.twin.loss import Targets, loss_terms


def design(name, **changes):
    return Architecture(**{**load_config(f"{name}_neu").model, **changes})


def shaken(module):
    """In float64, with statistics and scales that are not all alike."""
    for layer in module.double().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = 1e-3
            for array in (layer.weight.data, layer.running_var):
                array.uniform_(0.5, 1.5)
            for array in (layer.bias.data, layer.running_mean):
                array.normal_(0, 0.3)
    return module.eval()


@pytest.mark.parametrize(
    ("name", "millions", "gflops"),
    [
        ("yolov5m", 20.9, 48.3),
        ("yolov3", 61.5, 154.6),
        ("yolov3_tiny", 8.7, 12.9),
        ("yolov7_tiny", 6.0, 13.1),
        ("shufflenetv2", 3.8, 8.0),
        ("mobilenetv3", 5.0, None),
        ("ghostnet", 4.7, None),
    ],
)
def test_the_sizes_are_the_published_ones(name, millions, gflops):
    info = describe(Network(design(name), 6), (640, 640, 3))
    assert info["parameters"] / 1e6 == pytest.approx(millions, abs=0.08)
    assert gflops is None or info["gflops"] == pytest.approx(gflops, rel=0.02)
    assert sum(layer["parameters"] for layer in info["layers"]) == info["parameters"]


@pytest.mark.parametrize("name", OTHER_NETWORKS)
def test_the_twin_agrees_also_on_a_grey_image_of_one_channel(name, float64):
    torch.manual_seed(0)
    theirs = shaken(twin.Network(architecture := design(name, **OTHER_NETWORKS[name]), 2))
    grey = torch.rand(2, 1, 32, 64, dtype=torch.float64)
    variables, images = from_state_dict(theirs.state_dict()), grey.permute(0, 2, 3, 1).numpy()
    ours = jax.jit(Network(architecture, 2).apply)(variables, images)
    assert [64 // level.shape[2] for level in ours] == list(architecture.strides)
    for a, b in zip(ours, theirs(grey.expand(-1, 3, -1, -1)), strict=True):
        np.testing.assert_allclose(a, b.detach(), atol=1e-10)


@pytest.mark.parametrize("name", ["mobilenetv3", "shufflenetv2"])
def test_a_backbone_is_torchvisions(name):
    torch.manual_seed(0)
    if name == "mobilenetv3":
        theirs, ours = torchvision.models.mobilenet_v3_large().features[:-1], design(name)
    else:
        theirs = torch.nn.Sequential(*[*torchvision.models.shufflenet_v2_x1_0().children()][:5])
        ours = design(name, widths=(24, 24, 116, 232, 464))
    backbone = Backbone(ours).double().eval()
    arrays = shaken(theirs).state_dict().values()
    backbone.load_state_dict(dict(zip(backbone.state_dict(), arrays, strict=True)))
    images = torch.rand(2, 3, 64, 96, dtype=torch.float64)
    torch.testing.assert_close(backbone(images)[-1], theirs(images), atol=1e-9, rtol=0)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("shape", [(6, 8), (5, 7)])
def test_strided_operators_and_their_gradients(shape, plain, float64):
    torch.manual_seed(0)
    x, kernel = (torch.randn(*s).double().requires_grad_() for s in ((2, 3, *shape), (3, 1, 5, 5)))
    wanted = [F.conv2d(x, kernel, None, 2, 2, groups=3), F.max_pool2d(x, 2), F.max_pool2d(x, 2, 1)]
    sum(y.sin().sum() for y in wanted).backward()

    def energy(x, kernel):
        x, kernel = x.transpose(0, 2, 3, 1), kernel.transpose(2, 3, 1, 0)
        with textbook(plain):
            found = [strided_depthwise_conv(x, kernel, 2), pool_pairs(x, 2), pool_pairs(x, 1)]
        return sum(jnp.sin(y).sum() for y in found), [y.transpose(0, 3, 1, 2) for y in found]

    run = jax.jit(jax.grad(energy, (0, 1), has_aux=True))
    gradients, found = run(x.detach().numpy(), kernel.detach().numpy())
    for a, b in zip([*gradients, *found], [x.grad, kernel.grad, *wanted], strict=True):
        np.testing.assert_allclose(a, b.detach(), atol=1e-12)


def test_two_levels_are_decoded_and_scored_at_strides_16_and_32(float64):
    rng, config = np.random.default_rng(0), load_config("yolov3_tiny_neu")
    levels = [rng.normal(size=(2, 96 // s, 128 // s, 3, 7)) for s in (16, 32)]
    anchors, tensors = np.array(config.anchors.sizes, float), list(map(torch.tensor, levels))
    boxes, labels = random_boxes(rng, 6, 128, 96), rng.integers(2, size=6)
    batch = Batch(
        np.zeros((2, 96, 128, 1)),
        boxes.reshape(2, 3, 4),
        labels.reshape(2, 3),
        np.ones((2, 3), bool),
    )
    loss = AnchorLoss(**config.loss, max_ratio=4.0)
    targets = Targets(torch.arange(6) // 3, torch.tensor(boxes), torch.tensor(labels))
    wanted = loss_terms(tensors, targets, torch.tensor(anchors), config.loss)
    np.testing.assert_allclose(jax.jit(loss)(levels, batch, anchors), wanted, rtol=1e-6)
    found = jax.jit(decode)(levels, anchors)[0]
    np.testing.assert_allclose(found, twin_decode(tensors, torch.tensor(anchors))[0], atol=1e-9)
    # With all outputs at zero, the first box is the first anchor on the first cell.
    first = decode([0 * level for level in levels], anchors)[0][0, 0]
    np.testing.assert_allclose(first, [8 - 5, 8 - 7, 8 + 5, 8 + 7])


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("yolov3", "model.deformable", "true", "not a choice with model.backbone=darknet"),
        ("yolov7_tiny", "model.upsample", "carafe", "not a choice with model.neck=elan"),
        ("ghostnet", "model.widths", "(8, 8, 8, 8, 8)", "not a choice with model.backbone"),
        ("mobilenetv3", "model.fusion", "bifpn", "bifpn needs"),
        ("yolov3", "model.neck", "yolov3_tiny", r"one level for each of the strides \(16, 32\)"),
    ],
)
def test_a_switch_that_would_do_nothing_is_refused(name, key, value, message):
    override(config := load_config(f"{name}_neu"), key, value)
    with pytest.raises(InputError, match=message):
        check(config)
