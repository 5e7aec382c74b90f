"""Comparing any Flax module with any PyTorch module, layer by layer."""

import copy
import dataclasses
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import psutil
import torch
from flax.traverse_util import flatten_dict

from stripjax.errors import InputError
from stripjax.models.state_dict import torch_key, torch_layout
from stripjax.parity.comparison import Comparison, Difference, as_array, worst
from stripjax.parity.precision import Precision, torch_device

ROOT = "(output)"
# A gradient that is zero on paper, like a bias's before batch norm, holds only rounding noise.
# It is measured against this share of the largest gradient instead of against itself.
_FLOOR = 1e-6
# The peak for each value that a layer gives. It is kept in float64, as an output and as the next
# layer's input, by both libraries, and again for the backward pass.
_BYTES = 80

Path = tuple[str, ...]


class Call(NamedTuple):
    inputs: list[Any]  # the arrays in the first argument
    outputs: list[Any]


def _rename(layer: Sequence[str], names: Mapping[str, str]) -> Path:
    """A Flax layer's path in PyTorch, by the longest entry of `names` that begins it."""
    for end in range(len(layer), 0, -1):
        if (start := "/".join(layer[:end])) in names:
            return (*filter(None, names[start].split(".")), *layer[end:])
    return tuple(layer)


def _key(path: Path, names: Mapping[str, str]) -> str:
    return torch_key((path[0], *_rename(path[1:-1], names), path[-1]))


def load_into(
    module: torch.nn.Module, variables: Mapping[str, Any], names: Mapping[str, str] | None = None
) -> None:
    """Copies Flax `variables` into `module`. Every array on each side needs a counterpart."""
    state = module.state_dict()
    missing = {key for key, _ in module.named_parameters()}
    missing |= {key for key in state if key.endswith(("running_mean", "running_var"))}
    arrays = {}
    for path, array in flatten_dict(variables).items():
        key, array = _key(path, names or {}), torch_layout(path, array)
        if key not in state:
            raise InputError(
                f"{'/'.join(path[1:])}: the PyTorch module has no {key}; "
                "name the layers alike, or pair them in `names`"
            )
        if array.shape != state[key].shape:
            raise InputError(
                f"{'/'.join(path[1:])}: is {array.shape} in PyTorch's layout, "
                f"but {key} is {tuple(state[key].shape)}"
            )
        arrays[key] = torch.from_numpy(as_array(array))
    if missing := missing - arrays.keys():
        raise InputError(f"{min(missing)}: the Flax variables have nothing for it")
    module.load_state_dict(arrays, strict=False)


def _channels_last(array: Any) -> np.ndarray:
    return as_array(array).transpose(0, 2, 3, 1) if array.ndim == 4 else as_array(array)


def channels_first(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(0, 3, 1, 2).contiguous() if tensor.ndim == 4 else tensor


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "ndim")]


def require_room(module: nn.Module, variables: Any, inputs: Any, **arguments: Any) -> None:
    """Refuses inputs that are too large to compare on. Shapes can stand in for the arrays."""

    def outputs(variables: Any, inputs: Any) -> Any:
        return module.apply(
            variables, *inputs, **arguments, mutable=True, capture_intermediates=True
        )

    kept = jax.eval_shape(outputs, variables, inputs)[1]["intermediates"]
    needed = _BYTES * sum(array.size for array in jax.tree.leaves(kept))
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"batch: keeping every layer's output takes about {needed / 1e9:.0f} GB, and "
            f"{free / 1e9:.0f} GB are free; compare on fewer or smaller images"
        )


@dataclasses.dataclass(frozen=True)
class Pair:
    """Two modules with the same weights. Use it inside `precision.active()`."""

    ours: nn.Module
    variables: Any
    theirs: torch.nn.Module  # never changed: each pass takes a copy
    precision: Precision
    names: Mapping[str, str]
    arguments: Callable[[bool], Mapping[str, Any]]

    def torch_copy(self, train: bool) -> torch.nn.Module:
        dtype = getattr(torch, self.precision.stored)
        module = copy.deepcopy(self.theirs).to(torch_device(), dtype).train(train)
        module.zero_grad()
        load_into(module, self.precision.arrays(self.variables), self.names)
        return module

    def run_flax(self, variables: Any, inputs: Sequence[Any], train: bool) -> Any:
        inputs = [x.astype(self.precision.computed) if x.dtype.kind == "f" else x for x in inputs]
        return self.ours.apply(variables, *inputs, **self.arguments(train), mutable=True)[0]

    def run_torch(self, module: torch.nn.Module, inputs: Sequence[Any]) -> Any:
        tensors = [channels_first(self.precision.tensor(x)) for x in inputs]
        with self.precision.autocast():
            return module(*tensors)

    def _flax_calls(self, inputs: Sequence[Any], train: bool) -> list[tuple[Path, Call]]:
        paths = []

        def traced(variables: Any, inputs: Sequence[Any]) -> list[Call]:
            calls = []

            def record(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
                result = method(*args, **kwargs)
                if context.method_name == "__call__":
                    paths.append(context.module.path)
                    calls.append(Call(_arrays(args[:1]), _arrays(result)))
                return result

            with nn.intercept_methods(record):
                self.run_flax(variables, inputs, train)
            return calls

        calls = self.precision.jit(traced)(*self.precision.arrays((self.variables, inputs)))
        return list(zip(paths, calls, strict=True))

    def _torch_calls(self, inputs: Sequence[Any], train: bool) -> dict[Path, list[Call]]:
        module = self.torch_copy(train)
        calls: dict[Path, list[Call]] = {}
        for name, layer in module.named_modules():
            made = calls[tuple(filter(None, name.split(".")))] = []

            # Copied at once, since a later layer may work in place.
            def enter(_: Any, args: Any, made: list[Call] = made) -> None:
                made.append(Call([_channels_last(x) for x in _arrays(args[:1])], []))

            def leave(_: Any, __: Any, result: Any, made: list[Call] = made) -> None:
                made[-1].outputs.extend(_channels_last(x) for x in _arrays(result))

            layer.register_forward_pre_hook(enter)
            layer.register_forward_hook(leave)
        with torch.no_grad():
            self.run_torch(module, inputs)
        return calls

    def compare_outputs(
        self, inputs: Sequence[Any], part: str, into: Comparison
    ) -> tuple[list[Any], list[np.ndarray]]:
        """Adds a difference for each call of each layer, and returns both modules' outputs."""
        train = part == "training"
        ours, theirs = self._flax_calls(inputs, train), self._torch_calls(inputs, train)
        widened = dataclasses.replace(self, precision=Precision("float64"))
        exact = functools.cache(lambda: widened._torch_calls(inputs, train))
        counts: Counter[Path] = Counter()
        unpaired = []
        for path, call in ours:
            layer, their_path = "/".join(path) or ROOT, _rename(path, self.names)
            turn = counts[path]
            name = layer + f"#{turn + 1}" * (turn > 0)
            counts[path] += 1
            if turn >= len(theirs.get(their_path, ())):
                unpaired.append(name)
                continue
            other = theirs[their_path][turn]
            found = self._difference(part, name, call.outputs, other.outputs)
            if not found.passed and self.precision.name == "float32":
                own = self._difference(part, name, other.outputs, exact()[their_path][turn].outputs)
                found = dataclasses.replace(found, rounding=None if own.note else own.relative)
            # Given a wrong input, the layer is innocent: the fault is in its caller.
            if not (found.passed or self._difference(part, name, call.inputs, other.inputs).passed):
                layer = "/".join(path[:-1]) or ROOT
            into.differences.append(dataclasses.replace(found, layer=layer))
        if unpaired:
            into.note(f"Not compared, since PyTorch calls no such layer: {', '.join(unpaired)}.")
        if self.precision.name == "tf32" and torch_device() == "cpu":
            into.note("A CPU has no TF32, so it is emulated.")
        return ours[-1][1].outputs, theirs[()][0].outputs

    def _difference(self, part: str, name: str, ours: list[Any], theirs: list[Any]) -> Difference:
        precision = self.precision.name
        if len(ours) != len(theirs):
            note = f"{len(ours)} array(s) in JAX and {len(theirs)} in PyTorch"
            return Difference(precision, part, name, np.inf, np.inf, note=note)
        pairs = zip(ours or [0], theirs or [0], strict=True)
        return worst(Difference.between(precision, part, name, a, b) for a, b in pairs)

    def compare_trees(
        self, part: str, ours: Any, theirs: Mapping[str, Any], into: Comparison, prefix: str = ""
    ) -> None:
        """Adds a difference for each array of a tree like `variables`, in the layers' order."""
        depth, flat = into.depths(), flatten_dict(jax.device_get(ours))
        largest = max((np.abs(array).max(initial=0) for array in flat.values()), default=0)
        floor = _FLOOR * largest if part == "gradients" and np.isfinite(largest) else 0

        def position(path: Path) -> int:  # of its layer, or of the nearest one around that
            around = ("/".join(path[1:end]) for end in range(len(path) - 1, 1, -1))
            return next((depth[layer] for layer in around if layer in depth), len(depth))

        for path in sorted(flat, key=position):
            arrays = torch_layout(path, flat[path]), theirs[_key(path, self.names)]
            name = prefix + "/".join(path[1:])
            found = Difference.between(self.precision.name, part, name, *arrays, floor)
            layer = "/".join(path[1:-1]) or ROOT if part == "gradients" else ""
            into.differences.append(dataclasses.replace(found, layer=layer))


def torch_gradients(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = module.named_parameters(remove_duplicate=False)
    return {key: torch.zeros_like(p) if p.grad is None else p.grad for key, p in named}


def compare(
    flax_module: nn.Module,
    variables: Mapping[str, Any],
    torch_module: torch.nn.Module,
    *inputs: Any,
    precisions: Sequence[str] = ("float64", "float32"),
    names: Mapping[str, str] | None = None,
    arguments: Callable[[bool], Mapping[str, Any]] | None = None,
) -> Comparison:
    """Runs both modules on the Flax weights, and compares layers' outputs and weights' gradients.

    Neither module is changed. The gradients are those of a fixed random projection of the outputs,
    in training mode.

    Args:
        flax_module: a Linen module.
        variables: its `params`, and its `batch_stats` if it has any.
        torch_module: its counterpart. Layers are paired by name: "a/b" in Flax is "a.b" here.
        inputs: NumPy arrays. Those with four axes, like the layers' outputs, are channels-last in
            Flax and channels-first in PyTorch.
        precisions: of "float64", "float32", "tf32" and "bfloat16".
        names: for layers that are named differently, as in {"Conv_0": "features.0"}.
        arguments: the Flax module's keyword arguments, given whether to train. By default that is
            `train=`, if the module takes it.
    """
    takes_train = "train" in inspect.signature(flax_module.__call__).parameters
    arguments = arguments or (lambda train: {"train": train} if takes_train else {})
    require_room(flax_module, variables, inputs, **arguments(False))
    comparison = Comparison()
    for precision in [Precision(name) for name in precisions]:
        pair = Pair(flax_module, dict(variables), torch_module, precision, names or {}, arguments)
        with precision.active():
            pair.compare_outputs(inputs, "inference", comparison)
            ours, theirs = pair.compare_outputs(inputs, "training", comparison)
            if "params" in variables and [x.shape for x in ours] == [x.shape for x in theirs]:
                _compare_gradients(pair, inputs, [x.shape for x in ours], comparison)
    return comparison


def _compare_gradients(
    pair: Pair, inputs: Sequence[Any], shapes: list[tuple[int, ...]], into: Comparison
) -> None:
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=shape) for shape in shapes]

    def projection(params: Any, variables: Any, inputs: Any, directions: Any) -> Any:
        outputs = _arrays(pair.run_flax({**variables, "params": params}, inputs, True))
        return sum((x * y).sum() for x, y in zip(outputs, directions, strict=True))

    given = pair.precision.arrays((pair.variables["params"], pair.variables, inputs, directions))
    ours = pair.precision.jit(jax.grad(projection))(*given)
    module = pair.torch_copy(train=True)
    outputs = _arrays(pair.run_torch(module, inputs))
    tensors = [channels_first(pair.precision.tensor(direction)) for direction in directions]
    torch.stack([(x * y).sum() for x, y in zip(outputs, tensors, strict=True)]).sum().backward()
    pair.compare_trees("gradients", {"params": ours}, torch_gradients(module), into)
