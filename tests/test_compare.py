"""`compare` on small pairs of modules, such as a researcher would bring."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import loops
import numpy as np
import pytest
import torch
from PIL import Image

from stripjax import InputError
from stripjax.ops.conv import conv
from stripjax.parity import Difference, compare, plot
from stripjax.parity.precision import Precision

IMAGES = np.random.default_rng(0).normal(size=(3, 8, 12, 2)).astype("f")
NAMES = {"Conv_0": "body.0", "BatchNorm_0": "body.1", "Conv_1": "body.3"}


class Ours(nn.Module):
    padding: str | int = 1
    epsilon: float = 1e-5
    between: object = nn.relu

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(4, (3, 3), 2, self.padding)(x)  # its bias has no gradient, given batch norm
        x = self.between(nn.BatchNorm(not train, epsilon=self.epsilon)(x))
        return nn.Dense(5, name="last")(nn.Conv(6, (1, 3), padding=0)(x).mean((1, 2)))


class Theirs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Conv2d(2, 4, 3, 2, 1),
            torch.nn.BatchNorm2d(4),
            torch.nn.ReLU(inplace=True),
            torch.nn.Conv2d(4, 6, (1, 3)),
        )
        self.last = torch.nn.Linear(6, 5)

    def forward(self, x):
        return self.last(self.body(x).mean((2, 3)))


def drawn(module, *inputs, **kwargs):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs, **kwargs))
    variables = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f"), shapes)
    return variables | jax.tree.map(abs, {k: v for k, v in variables.items() if k != "params"})


def compared(ours, theirs=None, names=NAMES, precisions=("float64",)):
    variables = drawn(ours, IMAGES, train=False)
    return compare(ours, variables, theirs or Theirs(), IMAGES, names=names, precisions=precisions)


def test_a_true_pair_passes_in_every_precision_and_is_left_alone(tmp_path):
    theirs = Theirs().eval()
    before = {key: tensor.clone() for key, tensor in theirs.state_dict().items()}
    result = compared(Ours(), theirs, precisions=("float64", "float32", "tf32", "bfloat16"))
    assert result.passed
    layers = ["Conv_0", "BatchNorm_0", "Conv_1", "last", "(output)"]
    assert [found.name for found in result.select("float32", "training")] == layers
    assert len(result.select("float64", "gradients")) == 8
    errors = [result.select(name, "training")[-1].relative for name in result.precisions]
    assert errors[0] < 1e-13 < errors[1] < 1e-5 < errors[3] < 0.1
    assert all(name in str(result) for name in layers)

    torch.testing.assert_close(dict(theirs.state_dict()), before, rtol=0, atol=0)
    assert not theirs.training
    assert jnp.zeros(1).dtype == "float32"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"

    plot(result, tmp_path / "new" / "errors.png")
    colours = {colour[:3] for _, colour in Image.open(tmp_path / "new/errors.png").getcolors(2**20)}
    assert colours > {(0, 114, 178), (0, 158, 115), (230, 159, 0), (204, 121, 167)}


def half_gradient(x):
    return nn.relu(x / 2 + jax.lax.stop_gradient(x / 2))


@pytest.mark.parametrize(
    ("fault", "layer", "part"),
    [
        ({"padding": "SAME"}, "Conv_0", "inference"),
        ({"epsilon": 1.1e-5}, "BatchNorm_0", "inference"),
        ({"between": nn.leaky_relu}, "(output)", "inference"),  # in no layer, but in their parent
        ({"between": half_gradient}, "BatchNorm_0", "gradients"),
    ],
)
def test_a_fault_is_located(fault, layer, part):
    result = compared(Ours(**fault))
    assert not result.passed
    assert (result.first_divergence.layer, result.first_divergence.part) == (layer, part)
    assert f"FAILED. First layer that diverges: {layer}." in str(result)


@pytest.mark.parametrize(
    ("fault", "note"),
    [
        ({"padding": 0}, "shape (3, 3, 5, 4) in JAX and (3, 4, 6, 4) in PyTorch"),
        ({"between": jnp.log}, "not finite in JAX"),
    ],
)
def test_wrong_shapes_and_nans_fail_even_without_a_limit(fault, note):
    result = compared(Ours(**fault), precisions=["bfloat16"])
    report = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert (report["passed"], report["first_divergence"]["note"]) == (False, note)


def test_weights_without_a_counterpart_are_refused():
    with pytest.raises(InputError, match=r"the PyTorch module has no BatchNorm_0\.running_mean"):
        compared(Ours(), names={})
    theirs = Theirs()
    theirs.extra = torch.nn.Linear(1, 1)
    with pytest.raises(InputError, match=r"extra\.bias: the Flax variables have nothing for it"):
        compared(Ours(), theirs)
    theirs.last = torch.nn.Linear(6, 4)
    with pytest.raises(InputError, match=r"last/bias: is \(5,\) .* but last.bias is \(4,\)"):
        compared(Ours(), theirs)


@pytest.mark.parametrize(("gain", "passed"), [(1.0, True), (1.01, False)])
def test_float32_may_exceed_its_limit_only_by_what_rounding_explains(gain, passed):
    class Cancelling(nn.Module):
        def __call__(self, x):
            return gain * (jnp.sin(x + 1e4) - x)

    class Reference(torch.nn.Module):
        def forward(self, x):
            return ((x + 3e3 + 0.3) + 7e3 - 0.3).sin() - x

    x = np.linspace(0, 1, 500, dtype="f")
    result = compare(Cancelling(), {}, Reference(), x, precisions=["float32"])
    (found,) = result.select("float32", "inference")
    assert found.relative > found.limit
    assert (result.passed, found.excused, "(~)" in str(result)) == (passed,) * 3


def test_a_batch_too_large_to_keep_is_refused_before_it_runs():
    class Wide(nn.Module):
        def __call__(self, x):
            return jnp.tile(x, 2**38)

    with pytest.raises(InputError, match=r"takes about \d+ GB"):
        compare(Wide(), {}, torch.nn.Identity(), np.ones(4))


def test_relative_error_is_against_the_largest_value():
    found = Difference.between("float32", "loss", "x", [0.5, -8, -np.inf], [0, -10, -np.inf])
    assert (found.absolute, found.relative, found.passed) == (2, 0.2, False)


def test_emulated_tf32_rounds_operands_as_float16_would():
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(0.5, 2, shape).astype("f") for shape in ((5, 7), (7, 3)))
    expected = a.astype("e").astype(float) @ b.astype("e").astype(float)
    assert abs(expected / (a @ b) - 1).max() > 1e-4
    tf32 = Precision("tf32")
    with tf32.active():
        products = tf32.jit(jnp.matmul)(a, b), torch.tensor(a) @ torch.tensor(b)
    for product in products:
        np.testing.assert_allclose(product, expected, rtol=1e-6)


def test_emulated_tf32_rounds_a_wide_convolutions_own_operands():
    rng = np.random.default_rng(0)
    x, kernel = (rng.uniform(0.5, 2, s).astype("f") for s in ((1, 24, 24, 64), (3, 3, 64, 64)))
    expected = loops.conv(*(a.astype("e").astype(float) for a in (x, kernel)), 1, 1)
    np.testing.assert_allclose(Precision("tf32").jit(conv)(x, kernel), expected, rtol=3e-6)
