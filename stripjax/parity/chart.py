"""Error against depth, as a picture."""

import io
from pathlib import Path

from stripjax.errors import InputError
from stripjax.files import write_whole
from stripjax.parity.comparison import LIMITS, Comparison

_COLOURS = {"float64": "#0072b2", "float32": "#009e73", "tf32": "#e69f00", "bfloat16": "#cc79a7"}
_TITLES = {
    "inference": "Outputs in inference mode",
    "training": "Outputs in training mode",
    "gradients": "Parameter gradients",
}
_SUFFIXES = (".png", ".svg", ".pdf")
_LABELS = 60  # the most that fit along the axis


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(_SUFFIXES)}")


def plot(comparison: Comparison, path: str | Path) -> None:
    """Draws each layer's relative error in each precision, to a PNG, SVG or PDF file."""
    from matplotlib.figure import Figure

    check_suffix(path := Path(path))
    depth = comparison.depths()
    figure = Figure((11, 10), layout="constrained")
    panels = figure.subplots(len(_TITLES), sharex=True, sharey=True)
    for panel, (part, title) in zip(panels, _TITLES.items(), strict=True):
        for precision in comparison.precisions:
            worst: dict[int, float] = {}
            for found in comparison.select(precision, part):
                at = depth.get(found.layer if part == "gradients" else found.name)
                if at is not None and found.relative:  # zero has no place on this scale
                    worst[at] = max(worst.get(at, 0), found.relative)
            colour, positions = _COLOURS[precision], sorted(worst)
            errors = [worst[at] for at in positions]
            panel.plot(positions, errors, ".-", color=colour, label=precision, lw=1, ms=3)
            if limit := LIMITS.get(precision, {}).get(part):
                panel.axhline(limit, color=colour, ls="--", lw=1)
        if (first := comparison.first_divergence) and first.layer in depth:
            panel.axvline(depth[first.layer], color="#d55e00", lw=1, label="first divergence")
        panel.set(title=title, yscale="log", ylabel="relative error", ylim=(1e-17, 10))
        panel.grid(alpha=0.25)
    blocks: list[str] = []
    for name in (name for name in depth if name.count("/") < 2):
        if not blocks or depth[name] - depth[blocks[-1]] >= len(depth) / _LABELS:
            blocks.append(name)
    panels[-1].set_xticks([depth[name] for name in blocks], blocks, rotation=90, parse_math=False)
    panels[-1].set_xlabel("layers, in the order in which they finish")
    title = "JAX against PyTorch; dashed lines are the limits"
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=5, title=title, frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=110)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content.getvalue())
