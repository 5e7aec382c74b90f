"""TF32 on a CPU, which has none.

As on a GPU, convolutions and matrix products round both operands to 10 bits of mantissa and sum in
float32, in the forward and backward passes alike. Nothing else changes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch
import torchvision  # noqa: F401  # registers deform_conv2d
from jax import lax
from jax.extend.core import Literal
from torch.utils._python_dispatch import TorchDispatchMode

from stripjax.ops import winograd

_aten, _vision = torch.ops.aten, torch.ops.torchvision
_OPERANDS = {  # the positions of the arguments that are multiplied
    _aten.convolution: (0, 1),
    _aten.convolution_backward: (0, 1, 2),
    _aten.mm: (0, 1),
    _aten.bmm: (0, 1),
    _aten.addmm: (1, 2),
    _vision.deform_conv2d: (0, 1),
    _vision._deform_conv2d_backward: (0, 1, 2),
}
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "remat2")
_DROPPED = 13  # of float32's 23 bits


def _rounded(x: torch.Tensor) -> torch.Tensor:
    """To the nearest, and ties to even, like `lax.reduce_precision`."""
    bits = x.view(torch.int32)
    bits = bits + (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
    return (bits >> _DROPPED << _DROPPED).view(torch.float32)


class EmulatedInTorch(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = list(args)
        for position in _OPERANDS.get(func.overloadpacket, ()):
            if args[position].dtype == torch.float32:
                args[position] = _rounded(args[position])
        return func(*args, **(kwargs or {}))


def emulated_in_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """Differentiate inside `function`: the result knows no custom gradients."""

    def emulated(*args: Any) -> Any:
        with winograd.allowed(False):
            traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = _evaluate(traced.jaxpr, traced.consts, jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return emulated


def _evaluate(jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read(equation.invars)
        if primitive.name in ("dot_general", "conv_general_dilated"):
            operands = [lax.reduce_precision(x, 8, 23 - _DROPPED) for x in operands]
        if primitive.name in _CALLS:
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _evaluate(
                getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), operands
            )
        else:
            results = primitive.bind(*operands, **equation.params)
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
