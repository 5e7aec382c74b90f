"""Control flow in the form that suits the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax.runtime import on_cpu


def choose[Tree](
    condition: Array, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
) -> Tree:
    """A branch on a CPU. A GPU computes both, since a branch would make the host wait for it."""
    if on_cpu():
        return lax.cond(condition, if_true, if_false)
    return jax.tree.map(partial(jnp.where, condition), if_true(), if_false())


def map_rows[Tree](function: Callable[..., Tree], *trees: Any) -> Tree:
    """`vmap`, as a loop on a CPU.

    One row's work stays in the cache there, and XLA cannot repeat it in each user of the result.
    """
    if on_cpu():
        return lax.map(lambda rows: function(*rows), trees)
    return jax.vmap(function)(*trees)
