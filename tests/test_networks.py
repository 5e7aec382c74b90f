import dataclasses
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import NARROW
from scipy.special import expit

from stripjax import InputError, load_config
from stripjax.models.architecture import Architecture
from stripjax.models.cost import count_parameters
from stripjax.models.head import Head, decode
from stripjax.models.network import Network

SWITCHES = [
    {"channels": 1},
    {"stem": "focus", "deformable": True},
    {"ghost": True},
    {"backbone_block": "cg2"},
    {"backbone_block": "csbl"},
    {"neck_block": "cg2"},
    {"neck_block": "csbl"},
    {"neck_depth": 0},
    {"bottom_up": False, "neck_widths": (8, 16, 16)},
    {"cbam": True},
    {"pyramid": "sppf_a"},
    *({"pyramid": "atpf", "attention": kind} for kind in ("ca", "se", "cbam", "eca")),
    {"upsample": "carafe"},
    {"fusion": "bifpn"},
    {"fusion": "weighted_last"},
    {"asff": True},
]


def shapes(architecture, dtype=jnp.float32):
    images = jnp.zeros((2, 64, 160, architecture.channels), dtype)
    network = Network(architecture, 5)
    return jax.eval_shape(lambda: network.init_with_output(jax.random.key(0), images, True))


@pytest.mark.parametrize(
    ("name", "parameters", "gflops"),
    [
        ("yolov5s_neu", 7_035_811, 15.8),
        ("cgnet_neu", 2_364_588, 6.9),
        ("fpd_neu", 12_111_036, 23.6),
    ],
)
def test_info(command, name, parameters, gflops):
    status, out, _ = command("info", "--config", name, "--config.image_size=640", "--json")
    info = json.loads(out)
    assert (status, info["parameters"]) == (0, parameters)
    assert info["gflops"] == pytest.approx(gflops, abs=0.1)
    assert sum(layer["parameters"] for layer in info["layers"]) == parameters
    assert sum(layer["gflops"] for layer in info["layers"]) == pytest.approx(info["gflops"])


def test_info_as_text(command):
    status, out, _ = command("info", "--config", "yolov5s_neu")
    assert status == 0
    assert out.splitlines()[1].split() == ["backbone/stem", "320x320x32", "3,520", "0.71"]
    assert "7,035,811 parameters" in out


def test_yolov5s_without_neck_bottlenecks_is_the_fpd_papers_table_8():
    network = Network(Architecture(neck_depth=0), 6)
    variables = network.variable_shapes()
    assert count_parameters(variables["params"]) == 6_009_507


def test_the_default_architecture_is_the_base_config():
    assert dataclasses.asdict(Architecture()) == load_config("base").model.to_dict()


def test_each_switch_makes_its_own_network_with_the_same_outputs():
    seen = set()
    for switch in [{}, *SWITCHES]:
        levels, variables = shapes(Architecture(**NARROW | switch), jnp.bfloat16)
        wanted = [(2, 8, 20, 3, 10), (2, 4, 10, 3, 10), (2, 2, 5, 3, 10)]
        assert [level.shape for level in levels] == wanted, switch
        assert {leaf.dtype.name for leaf in jax.tree.leaves((levels, variables))} == {"float32"}
        seen.add(str(variables))
    assert len(seen) == len(SWITCHES) + 1


@pytest.mark.parametrize("name", ["cgnet_neu", "fpd_neu"])
def test_every_parameter_gets_a_finite_gradient_in_bfloat16(name):
    network = Network(Architecture(**{**load_config(name).model, **NARROW}), 2)
    rng = np.random.default_rng(0)
    images = jnp.asarray(rng.random((2, 64, 96, 3)), jnp.bfloat16)
    blank = jax.eval_shape(network.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda leaf: rng.normal(0.1, 0.3, leaf.shape).astype("f"), blank)

    def draw(path, leaf):  # a ReLU would cut off a negative fusion weight or channel gate
        return abs(leaf) if {"weights", "channel"} & {part.key for part in path} else leaf

    def energy(params):
        levels, _ = network.apply(
            {**variables, "params": params}, images, True, mutable=["batch_stats"]
        )
        return sum((level**2).mean() for level in levels)

    gradients = jax.jit(jax.grad(energy))(jax.tree.map_with_path(draw, variables["params"]))
    for path, gradient in jax.tree.leaves_with_path(jax.device_get(gradients)):
        assert np.isfinite(gradient).all(), path
        assert gradient.any(), path


def test_a_size_that_32_does_not_divide_is_refused():
    with pytest.raises(InputError, match="divisible by 32"):
        Network(Architecture(), 1).init(jax.random.key(0), jnp.zeros((1, 64, 80, 3)))


def test_the_head_starts_at_yolov5s_priors():
    params = Head(6, 16).init(jax.random.key(0), jnp.zeros((1, 1, 1, 10_000)))["params"]
    priors = [0, 0, 0, 0, math.log(8 / 40**2), *[math.log(0.6 / 5)] * 6]
    np.testing.assert_allclose(params["bias"], priors * 3, atol=0.0101)


def test_decoding():
    rng = np.random.default_rng(0)
    levels = [rng.normal(size=(1, 4 // n, 8 // n, 3, 7)).astype("f") for n in (1, 2, 4)]
    anchors = rng.uniform(5, 50, (3, 3, 2)).astype("f")
    expected = []
    for level, sizes, stride in zip(levels, anchors, (8, 16, 32), strict=True):
        for y, x, anchor in np.ndindex(level.shape[1:4]):
            t = expit(level[0, y, x, anchor])
            centre = (2 * t[:2] - 0.5 + (x, y)) * stride
            half = (2 * t[2:4]) ** 2 * sizes[anchor] / 2
            expected.append([*(centre - half), *(centre + half), *(t[4] * t[5:])])
    ours = np.concatenate(jax.jit(decode)(levels, anchors), axis=-1)[0]
    np.testing.assert_allclose(ours, expected, atol=1e-4)
