"""A comparison as text."""

from collections import defaultdict
from collections.abc import Iterator

from stripjax.parity.comparison import OUTPUTS, Comparison, Difference, worst

_COLUMNS = (*OUTPUTS, "gradients")
_CELL = 19


def format_comparison(comparison: Comparison, depth: int | None = None) -> str:
    """With `depth`, a layer that deep shows the worst of those inside it. "!" marks a failure."""
    lines = []
    for precision in comparison.precisions:
        lines += [*_layers(comparison, precision, depth), "", *_rest(comparison, precision), ""]
    return "\n".join([*lines, *comparison.notes, comparison.verdict()])


def _cell(found: Difference | None) -> str:
    if found is None:
        return " " * _CELL
    mark = "~" if found.excused else " " if found.passed else "!"
    return f"{found.absolute:>9.1e}{found.relative:>9.1e}{mark}"


def _layers(comparison: Comparison, precision: str, depth: int | None) -> Iterator[str]:
    rows: dict[str, dict[str, list[Difference]]] = defaultdict(lambda: defaultdict(list))
    for part in _COLUMNS:
        for found in comparison.select(precision, part):
            layer = found.layer if part == "gradients" else found.name
            rows["/".join(layer.split("/")[:depth])][part].append(found)
    width = max(map(len, rows)) + 1
    yield f"{precision:<{width}}" + "".join(f"{part:>{_CELL - 1}} " for part in _COLUMNS)
    yield f"{'layer':<{width}}" + f"{'absolute':>9}{'relative':>9} " * len(_COLUMNS)
    for layer, parts in rows.items():
        cells = (_cell(worst(parts[part]) if parts[part] else None) for part in _COLUMNS)
        yield f"{layer:<{width}}{''.join(cells)}".rstrip()


def _rest(comparison: Comparison, precision: str) -> Iterator[str]:
    def line(title: str, found: Difference, where: str = "") -> str:
        limit = f"{found.limit:.0e}" if found.limit else "none"
        return f"{title:<30}{_cell(found)}{limit:>6}  {found.note or where}".rstrip()

    def summary(title: str, part: str) -> Iterator[str]:
        if found := comparison.select(precision, part):
            yield line(title, worst(found), worst(found).name)

    yield f"{precision:<30}{'absolute':>9}{'relative':>9} {'limit':>6}"
    yield from summary("worst output, inference", "inference")
    yield from summary("worst output, training", "training")
    yield from summary("worst gradient", "gradients")
    for part in ("loss", "detections"):
        yield from (line(f"{part}: {d.name}", d) for d in comparison.select(precision, part))
    steps = len(comparison.select(precision, "curve"))
    yield from summary(f"worst loss of {steps} steps", "curve")
    yield from summary(f"worst weights after {steps} steps", "weights")
