"""What a comparison finds, and the limits that it is held to."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

# In the order in which one fault spreads to the next, so the first to fail is the nearest to it.
OUTPUTS = ("inference", "training")
PARTS = (*OUTPUTS, "loss", "gradients", "detections", "curve", "weights")
LIMITS = {
    "float64": {
        **dict.fromkeys([*OUTPUTS, "loss", "detections"], 1e-9),
        "gradients": 1e-7,
        **dict.fromkeys(["curve", "weights"], 1e-6),
    },
    "float32": dict.fromkeys([*OUTPUTS, "loss"], 1e-4),
}
ROUNDING_FACTOR = 4
_PHRASES = {
    "inference": "the output of {} in inference mode",
    "training": "the output of {} in training mode",
    "loss": "the loss's {} term",
    "gradients": "the gradient of {}",
    "detections": "the detections' {}",
    "curve": "the loss at {}",
    "weights": "{} after the last step",
}


def as_array(value: Any) -> np.ndarray:
    """A float64 copy, from either library."""
    if torch.is_tensor(value):
        value = value.detach().to("cpu", torch.float64).numpy()
    return np.array(value, np.float64)


@dataclasses.dataclass(frozen=True)
class Difference:
    """How far an array in JAX is from its counterpart in PyTorch."""

    precision: str
    part: str  # one of PARTS
    name: str
    absolute: float  # the largest difference
    relative: float  # that, over the largest magnitude in PyTorch's array
    layer: str = ""  # the layer whose own code would be at fault
    note: str = ""
    # For a float32 output past its limit: the relative error of PyTorch's against its own float64.
    rounding: float | None = None
    limited: bool = True

    @classmethod
    def between(
        cls, precision: str, part: str, name: str, ours: Any, theirs: Any, floor: float = 0
    ) -> "Difference":
        """`floor` is the least magnitude to divide by."""
        ours, theirs = as_array(ours), as_array(theirs)
        if ours.shape != theirs.shape:
            note = f"shape {ours.shape} in JAX and {theirs.shape} in PyTorch"
            return cls(precision, part, name, math.inf, math.inf, note=note)
        # Equal infinities, as in an attention mask, agree.
        ours, theirs = (np.where(np.isinf(x) & (ours == theirs), 0, x) for x in (ours, theirs))
        if broken := [
            s for s, x in (("JAX", ours), ("PyTorch", theirs)) if not np.isfinite(x).all()
        ]:
            note = f"not finite in {' and '.join(broken)}"
            return cls(precision, part, name, math.inf, math.inf, note=note)
        absolute = float(np.abs(ours - theirs).max(initial=0))
        scale = float(np.abs(theirs).max(initial=floor)) or absolute or 1
        return cls(precision, part, name, absolute, absolute / scale)

    @property
    def limit(self) -> float | None:
        return LIMITS.get(self.precision, {}).get(self.part) if self.limited else None

    @property
    def passed(self) -> bool:
        """Where there is no limit, only a wrong shape or a value that is not finite fails."""
        within = self.limit is None or self.relative <= self.limit
        return math.isfinite(self.relative) and (within or self.excused)

    @property
    def excused(self) -> bool:
        """Past the limit, but about as far as float32 takes PyTorch from the truth by itself."""
        return self.rounding is not None and self.relative <= ROUNDING_FACTOR * self.rounding

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"limit": self.limit, "passed": self.passed}
        del fields["limited"]
        return {k: None if v == math.inf else v for k, v in fields.items() if v not in ("", None)}

    def __str__(self) -> str:
        size = self.note or f"relative error {self.relative:.1e}"
        limit = f", limit {self.limit:.0e}" if self.limit and not self.note else ""
        return f"{_PHRASES[self.part].format(self.name)}, in {self.precision} ({size}{limit})"


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda found: (not found.passed, found.relative))


@dataclasses.dataclass
class Comparison:
    """Each precision's differences, with layers in the order in which they finish."""

    differences: list[Difference] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def precisions(self) -> list[str]:
        return list(dict.fromkeys(found.precision for found in self.differences))

    def select(self, precision: str, part: str) -> list[Difference]:
        return [d for d in self.differences if (d.precision, d.part) == (precision, part)]

    def depths(self) -> dict[str, int]:
        """Each layer's position."""
        layers = dict.fromkeys(found.name for found in self.differences if found.part in OUTPUTS)
        return {name: position for position, name in enumerate(layers)}

    def _failures(self) -> Iterator[Difference]:
        depth = self.depths()
        # Float64 first: there a small fault stands out at the very layer that has it.
        for precision in sorted(self.precisions, key=lambda name: name != "float64"):
            outputs = [found for part in OUTPUTS for found in self.select(precision, part)]
            ordered = sorted(outputs, key=lambda found: depth[found.name])
            for part in PARTS[len(OUTPUTS) :]:  # gradients flow from the last layer to the first
                ordered += self.select(precision, part)[:: -1 if part == "gradients" else 1]
            yield from (found for found in ordered if not found.passed)

    @property
    def first_divergence(self) -> Difference | None:
        return next(self._failures(), None)

    @property
    def passed(self) -> bool:
        return self.first_divergence is None

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def verdict(self) -> str:
        if first := self.first_divergence:
            where = f"First layer that diverges: {first.layer}. " if first.layer else ""
            return f"FAILED. {where}The first difference is in {first}."
        judged = [name for name in self.precisions if name in LIMITS]
        if not judged:
            return "Passed, but only on shapes and finite values: these precisions have no limits."
        verdict = f"Passed: JAX and PyTorch agree in {' and '.join(judged)}."
        if excused := sum(found.excused for found in self.differences):
            verdict += (
                f" {excused} float32 outputs (~) exceed their limit, but stay within "
                f"{ROUNDING_FACTOR} times PyTorch's own error against float64."
            )
        return verdict

    def to_json(self) -> dict[str, Any]:
        first = self.first_divergence
        sections: dict[str, tuple[str, ...]] = {"layers": (*OUTPUTS, "gradients")}
        sections |= {part: (part,) for part in ("loss", "detections", "curve", "weights")}
        return {
            "passed": self.passed,
            "first_divergence": first and first.to_json(),
            **{
                section: [found.to_json() for found in self.differences if found.part in parts]
                for section, parts in sections.items()
            },
            "notes": self.notes,
        }

    def __str__(self) -> str:
        from stripjax.parity.table import format_comparison

        return format_comparison(self)
