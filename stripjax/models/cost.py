"""A network's parameters and arithmetic, by layer, found without running it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

from stripjax.nn.conv import DepthwiseConv
from stripjax.nn.fusion import CARAFE
from stripjax.ops import winograd


def count_parameters(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def _multiply_adds(jaxpr: Jaxpr, scope: str = "") -> Iterator[tuple[list[str], int]]:
    """The module path and size of each convolution, and each matrix product that is not batched."""
    for equation in jaxpr.eqns:
        path = f"{scope}/{equation.source_info.name_stack}"
        shapes = [v.aval.shape for v in (*equation.outvars, *equation.invars)]  # type: ignore[attr-defined]
        dimensions: Any = equation.params.get("dimension_numbers")
        if equation.primitive.name == "dot_general" and not dimensions[1][0]:
            each = math.prod(shapes[1][axis] for axis in dimensions[0][0])
            yield path.strip("/").split("/")[1:], math.prod(shapes[0]) * each
        elif equation.primitive.name == "conv_general_dilated":
            each = math.prod(shapes[2]) // shapes[2][dimensions.rhs_spec[0]]
            yield path.strip("/").split("/")[1:], math.prod(shapes[0]) * each
        for inner in jaxprs_in_params(equation.params):
            yield from _multiply_adds(inner, path)


def _row(path: Sequence[str]) -> tuple[str, ...]:
    """The listed layer that a module is part of: a head, or a block of the backbone or neck."""
    return tuple(path[: 1 if path and path[0].startswith("head") else 2])


def describe(model: nn.Module, image_shape: tuple[int, int, int]) -> dict[str, Any]:
    """`parameters`, `gflops` and `layers` for one image, with a multiply-add as 2 FLOPs.

    Convolutions and matrix products count; normalisation, activations and sampling do not.
    """
    images = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)
    outputs: dict[tuple[str, ...], tuple[int, ...]] = {}
    work: Counter[tuple[str, ...]] = Counter()

    def record(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        result, module = method(*args, **kwargs), context.module
        # One is made of slices, and the other's matrices are mostly zeros.
        if isinstance(module, DepthwiseConv | CARAFE):
            work[_row(module.path)] += result.size * module.size**2
        if isinstance(result, jax.Array) and module.path == _row(module.path):
            outputs[module.path] = result.shape[1:]
        return result

    with nn.intercept_methods(record), winograd.allowed(False):
        jaxpr = jax.make_jaxpr(model.apply)(variables, images).jaxpr
    for path, count in _multiply_adds(jaxpr):
        work[_row(path)] += count

    layers = []
    for names, shape in outputs.items():
        params = variables["params"]
        for name in names:
            params = params.get(name, {})  # a stage of depth 0 may have none
        layers.append(
            {
                "name": "/".join(names),
                "output": list(shape),
                "parameters": count_parameters(params),
                "gflops": 2 * work[names] / 1e9,
            }
        )
    parameters = count_parameters(variables["params"])
    return {"parameters": parameters, "gflops": 2 * work.total() / 1e9, "layers": layers}
