"""What the hosts of one run tell each other. A process that works alone talks to nobody.

All hosts must make the same calls in the same order, from the thread that trains.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jax.experimental import multihost_utils

from stripjax.errors import InputError, TrainingError

_CHUNK = 2**16  # messages travel in pieces of one size, so that only one program is compiled


def is_first() -> bool:
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's value, which is made of lists, dicts, strings, numbers and NumPy arrays."""
    if jax.process_count() == 1:
        return [value]
    body = msgpack_serialize(value)
    message = len(body).to_bytes(8) + body

    def exchange(start: int) -> np.ndarray:
        piece = message[start : start + _CHUNK].ljust(_CHUNK)
        return multihost_utils.process_allgather(np.frombuffer(piece, np.uint8))

    head = exchange(0)
    ends = [8 + int.from_bytes(row[:8].tobytes()) for row in head]
    rows = np.hstack([head, *map(exchange, range(_CHUNK, max(ends), _CHUNK))])
    return [msgpack_restore(row[8:end].tobytes()) for row, end in zip(rows, ends, strict=True)]


@contextmanager
def together() -> Iterator[None]:
    """Makes one host's failure every host's, so that none is left waiting for it.

    The block itself must not talk to other hosts.
    """
    try:
        yield
    except (InputError, TrainingError, OSError) as error:
        gather([isinstance(error, TrainingError), str(error)])
        raise
    for host, failure in enumerate(gather(None)):
        if failure:
            in_training, message = failure
            raise (TrainingError if in_training else InputError)(f"host {host}: {message}")


def on_first(action: Callable[[], Any]) -> Any:
    """Runs `action` on the first host alone, and gives every host its result or its failure."""
    with together():
        result = action() if is_first() else None
    return gather(result)[0]


def share_out[Item](
    work: Callable[[Sequence[Item]], list[Any]], items: Sequence[Item]
) -> list[Any]:
    """Gives each item to exactly one host, and every host all the results, in the items' order."""
    host, count = jax.process_index(), jax.process_count()
    with together():
        results = work(items[len(items) * host // count : len(items) * (host + 1) // count])
    return [result for part in gather(results) for result in part]


def require_same(facts: Mapping[str, Any]) -> None:
    """Raises `InputError`, naming the first of `facts` that differs between hosts."""
    first, *others = gather({name: ascii(value) for name, value in facts.items()})
    for host, other in enumerate(others, 1):
        for name in first | other:
            if first.get(name) != other.get(name):
                ours, theirs = (side.get(name, "missing") for side in (first, other))
                raise InputError(f"{name}: {ours} on host 0, but {theirs} on host {host}")
