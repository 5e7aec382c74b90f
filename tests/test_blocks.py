"""Blocks against their descriptions, written out with the plain loops."""

import jax
import loops
import numpy as np
import pytest
from scipy.special import expit, softmax

from stripjax.nn.attention import ATTENTIONS
from stripjax.nn.conv import BatchNorm, DeformableConv, GhostConv, SeparableConv, Stem
from stripjax.nn.fusion import ASFF, CARAFE, WeightedFusion
from stripjax.nn.pyramids import ATPF, SPPF
from stripjax.nn.stages import C3, CG2

pytestmark = pytest.mark.usefixtures("float64")


def image(height=6, width=9, channels=4):
    return np.random.default_rng(height).normal(size=(2, height, width, channels))


def with_random_weights(module, *arguments):
    """The module's output and parameters. Zero offsets and unit scales would hide faults."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *arguments))
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), shapes)
    output, _ = jax.jit(lambda v: module.apply(v, *arguments, mutable=["batch_stats"]))(variables)
    return output, variables["params"]


def normalised(x, p):
    return loops.batch_norm(x, p["norm"]["scale"], p["norm"]["bias"])


def linear(x, p, stride=1):
    return loops.conv(x, p["kernel"], stride, len(p["kernel"]) // 2) + p.get("bias", 0)


def conv(x, p, stride=1):
    return loops.silu(normalised(linear(x, p, stride), p))


def depthwise(x, p):
    return loops.silu(normalised(loops.depthwise_conv(x, p["kernel"]), p))


def join(*arrays):
    return np.concatenate(arrays, axis=-1)


def ghost(x, p, stride=1):
    y = conv(x, p["primary"], stride)
    return join(y, depthwise(y, p["ghost"]))


def stem(x, p):
    return loops.silu(normalised(loops.conv(x, p["kernel"], 2, 2), p))


def focus(x, p):
    return conv(join(*(x[:, i::2, j::2] for i in (0, 1) for j in (0, 1))), p)


def deformable(x, p):
    fields = linear(x, p["offsets"], 2)
    y = loops.deform_conv(x, fields[..., :18], expit(fields[..., 18:]), p["kernel"], 2)
    return loops.silu(normalised(y, p))


def separable(x, p):
    x = depthwise(x, p["depthwise"])
    scale = abs(p["kernel"]).max(2) / 127
    rounded = {**p, "kernel": np.rint(p["kernel"] / scale) * scale}
    return conv(x + loops.max_pool(x, 3) + loops.max_pool(x, 5), rounded)


def c3(x, p, inner):
    return conv(join(inner(conv(x, p["main"])), conv(x, p["bypass"])), p["out"])


def bottleneck(x, p):
    return conv(conv(x, p["mix"]), p["spatial"])


def residual_c3(x, p):
    def inner(y):
        y = y + bottleneck(y, p["bottleneck0"])
        return y + bottleneck(y, p["bottleneck1"])

    return c3(x, p, inner)


def cg2(x, p):
    return ghost(conv(x, p["mix"]), p["main"]) + ghost(x, p["bypass"])


def sppf(x, p, advanced=False):
    x = conv(x, p["reduce"])
    y1, y2, y3 = (loops.max_pool(x, size) for size in (5, 9, 13))
    extra = [loops.max_pool(join(y1, y3), 5)] if advanced else []
    return conv(join(x, y1, y2, y3, *extra), p["out"])


def mixer(x, p):
    return linear(np.maximum(linear(x, p["channel"]["reduce"]), 0), p["channel"]["expand"])


def se(x, p):
    return x * expit(mixer(x.mean((1, 2), keepdims=True), p))


def cbam(x, p):
    x = x * expit(mixer(x.mean((1, 2), keepdims=True), p) + mixer(x.max((1, 2), keepdims=True), p))
    return x * expit(linear(np.stack([x.mean(-1), x.max(-1)], -1), p["spatial"]))


def eca(x, p):
    logits = [np.correlate(means, p["kernel"].ravel(), "same") for means in x.mean((1, 2))]
    return x * expit(logits)[:, None, None]


def coordinate(x, p):
    height = x.shape[1]
    z = normalised(linear(np.hstack([x.mean(2), x.mean(1)])[:, None], p["reduce"]), p)
    z = z * np.clip(z + 3, 0, 6) / 6
    rows = expit(linear(z[:, :, :height], p["rows"]))[:, 0]
    columns = expit(linear(z[:, :, height:], p["columns"]))[:, 0]
    return np.einsum("bhwc,bhc,bwc->bhwc", x, rows, columns)


def atpf(x, p):
    y = conv(x, p["reduce"])
    pooled = conv(join(y, *(loops.max_pool(y, size) for size in (5, 9, 13))), p["merge"])
    return conv(coordinate(join(pooled, conv(x, p["bypass"])), p["attention"]), p["out"])


def carafe(x, p):
    return loops.carafe(x, normalised(linear(conv(x, p["compress"]), p["encode"]), p["encode"]))


BLOCKS = {
    "stem": (Stem(4, 3), stem, image(6, 10, 3)),
    "focus": (Stem(4, 3, "focus"), focus, image(6, 10, 3)),
    "grey stem": (Stem(4, 3), lambda x, p: stem(x.repeat(3, -1), p), image(6, 10, 1)),
    "grey focus": (Stem(4, 3, "focus"), lambda x, p: focus(x.repeat(3, -1), p), image(6, 10, 1)),
    "ghost": (GhostConv(6, 3, 2), lambda x, p: ghost(x, p, 2), image()),
    "deformable": (DeformableConv(6, 3, 2), deformable, image()),
    "2sconv": (SeparableConv(6), separable, image()),
    "c3": (C3(6, 2, True), residual_c3, image()),
    "neck c3": (
        C3(6, 1, False),
        lambda x, p: c3(x, p, lambda y: bottleneck(y, p["bottleneck0"])),
        image(),
    ),
    "csbl": (
        C3(6, 1, False, separable=True),
        lambda x, p: c3(x, p, lambda y: separable(y, p["separable0"])),
        image(),
    ),
    "cg2": (CG2(6), cg2, image()),
    "sppf": (SPPF(), sppf, image(3, 20)),
    "sppf_a": (SPPF(advanced=True), lambda x, p: sppf(x, p, True), image(3, 20)),
    "atpf": (ATPF("ca"), atpf, image(3, 20)),
    "se": (ATTENTIONS["se"](), se, image(channels=64)),
    "cbam": (ATTENTIONS["cbam"](), cbam, image(channels=64)),
    "eca": (ATTENTIONS["eca"](), eca, image(channels=64)),
    "ca": (ATTENTIONS["ca"](), coordinate, image(channels=64)),
    "carafe": (CARAFE(), carafe, image()),
}


@pytest.mark.parametrize(("module", "described", "x"), BLOCKS.values(), ids=BLOCKS)
def test_block(module, described, x):
    output, params = with_random_weights(module, x, True)
    np.testing.assert_allclose(output, described(x, params), atol=1e-9)


@pytest.mark.parametrize("level", range(3))
def test_asff(level):
    fine, middle, coarse = levels = [image(8, 12, 2), image(4, 6, 4), image(2, 3, 6)]
    output, p = with_random_weights(ASFF(level), levels, True)

    def up(x, name, factor):
        return conv(x, p[name]).repeat(factor, 1).repeat(factor, 2)

    if level == 0:
        resized = [fine, up(middle, "resize1", 2), up(coarse, "resize2", 4)]
    elif level == 1:
        resized = [conv(fine, p["resize0"], 2), middle, up(coarse, "resize2", 2)]
    else:
        pooled = loops.max_pool(fine, 3, 2)
        resized = [conv(pooled, p["resize0"], 2), conv(middle, p["resize1"], 2), coarse]
    cues = join(*(conv(x, p[f"cue{i}"]) for i, x in enumerate(resized)))
    mixed = np.einsum("bhwl,lbhwc->bhwc", softmax(linear(cues, p["weigh"]), -1), resized)
    np.testing.assert_allclose(output, conv(mixed, p["out"]), atol=1e-9)


def test_fusion_weights_are_normalised_and_never_negative():
    a, b, c = np.random.default_rng(0).normal(size=(3, 1, 2, 3, 2))
    variables = {"params": {"weights": np.array([1.0, -2.0, 3.0])}}
    np.testing.assert_allclose(WeightedFusion().apply(variables, [a, b, c]), (a + 3 * c) / 4.0001)
    joined = WeightedFusion(concatenate=True).apply(variables, [a, b, c])
    np.testing.assert_allclose(joined, join(a, 0 * b, 3 * c) / 4.0001)


def test_running_statistics_move_three_percent_and_serve_inference():
    x, norm = image() * 2 + 1, BatchNorm(silu=False)
    variables = norm.init(jax.random.key(0), x, True)
    _, changed = norm.apply(variables, x, True, mutable=["batch_stats"])
    mean, var = 0.03 * x.mean((0, 1, 2)), 0.97 + 0.03 * x.var((0, 1, 2), ddof=1)
    output = norm.apply(variables | changed, x, False)
    np.testing.assert_allclose(output, (x - mean) / np.sqrt(var + 1e-3))


def test_deformable_convolution_starts_with_no_offsets():
    params = DeformableConv(2).init(jax.random.key(0), image(), False)["params"]
    assert not any(leaf.any() for leaf in jax.tree.leaves(params["offsets"]))
    assert 0.8 / 6 < abs(params["kernel"]).max() <= 1 / 6  # 1 / sqrt(3 * 3 * 4)
