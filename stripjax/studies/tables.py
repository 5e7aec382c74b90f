"""A study's record as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stripjax.inference.outputs import as_cell
from stripjax.studies.study import COSTS, SCORES
from stripjax.studies.summary import Record

NOT_RUN = "not run"
Column = list[str]  # its heading first
UNITS = {"parameters": 1e6, "gflops": 1, "images_per_second": 1}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "*": "{*}"},
    **{"[": "{[}", "]": "{]}", "±": r"$\pm$", "×": r"$\times$"},
}


class Table(NamedTuple):
    caption: str
    lines: list[tuple[str, ...]]  # the header first
    words: int  # the columns of text, before those of numbers


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> str:
    """A table whose first `words` columns are text, and the rest numbers."""
    rule = ["---"] * words + ["--:"] * (len(header) - words)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _spread(score: Record) -> str:
    if score["mean"] is None:
        return NOT_RUN
    deviation = "" if score["deviation"] is None else f" ± {100 * score['deviation']:.1f}"
    return f"{100 * score['mean']:.1f}{deviation}"


def _gain(row: Record, score: Record) -> str:
    if not (gain := score["difference"]):
        return "" if not row["against"] else "no pairs" if score["runs"] else NOT_RUN
    mean, low, high = (100 * (gain[key] or 0) for key in ("mean", "low", "high"))
    interval = "no interval" if gain["low"] is None else f"{low:+z.1f} to {high:+z.1f}"
    return f"{mean:+z.1f} ({interval})"


def _count(row: Record) -> str:
    states = Counter(run["status"] for run in row["runs"])
    failures = f", {states['failed']} failed" * ("failed" in states)
    return f"{states['finished']} of {states.total()}{failures}"


def _printed(cells: Sequence[Record], unit: float, digits: int = 1) -> list[Column]:
    """The paper's figures, if it has any."""
    texts = [f"{cell['paper'] / unit:.{digits}f}" if cell["paper"] else "" for cell in cells]
    return [["Paper", *texts]] if any(texts) else []


def _score_columns(rows: Sequence[Record], keys: Sequence[str]) -> Iterator[Column]:
    yield ["Runs", *map(_count, rows)]
    for key in keys:
        cells = [row["scores"][key] for row in rows]
        yield [SCORES[key], *map(_spread, cells)]
        if rows[1:]:
            yield ["Gain", *map(_gain, rows, cells)]
        yield from _printed(cells, 0.01)


def _class_columns(rows: Sequence[Record]) -> Iterator[Column]:
    for name in rows[0]["classes"]:
        cells = [row["classes"][name] for row in rows]
        yield [name, *map(_spread, cells)]
        yield from _printed(cells, 0.01)


def _cost_columns(rows: Sequence[Record]) -> Iterator[Column]:
    for key, title in COSTS.items():
        cells = [row["costs"][key] for row in rows]
        yield [title, *(_cost(key, cell["mean"]) for cell in cells)]
        yield from _printed(cells, UNITS[key], 0 if key == "images_per_second" else 1)


def _table(caption: str, words: Sequence[Column], numbers: Iterable[Column]) -> Table:
    return Table(caption, list(zip(*words, *numbers, strict=True)), len(words))


def _cost(key: str, value: float | None) -> str:
    if value is None:
        return NOT_RUN
    value /= UNITS[key]
    return f"{value:.{2 if value < 10 else 1}f}"


def _method(record: Record) -> str:
    def counted(count: int, word: str) -> str:
        return f"{count} {word}{'s' * (count != 1)}"

    settings = ", ".join(f"{key}={value}" for key, value in record["settings"].items())
    splits = counted(record["splits"], "fold" if record["folds"] else "split")
    sizes = "/".join(map(str, record["images"].values()))
    baseline = _only_baseline(record) or "the row under Against"
    part = {"val": "validation", "test": "test"}[record["scored_on"]]
    return (
        f"Budget {record['budget']}{f' ({settings})' * bool(settings)}: "
        f"{counted(record['seeds'], 'seed')} on {splits} of {record['data']}, {sizes} images. "
        f"Per cent on the {part} images, as mean ± standard deviation. A gain is the mean paired "
        f"difference from {baseline}, with its 95% interval over "
        f"{'splits' if record['splits'] > 1 else 'seeds, for this split only'}."
    )


def _only_baseline(record: Record) -> str | None:
    names = {row["against"] for row in record["rows"]} - {None} or {record["rows"][0]["name"]}
    return None if len(names) > 1 else names.pop()


def _tables(record: Record) -> Iterator[Table]:
    rows = record["rows"]
    names = ["Row", *(row["name"] for row in rows)]
    against = ["Against", *(row["against"] or "" for row in rows)]
    words = [names] if _only_baseline(record) else [names, against]
    yield _table(_method(record), words, _score_columns(rows, record["scores"]))
    if rows[0]["classes"]:
        title = SCORES[record["per_class"].replace("ap", "map")].replace("mAP", "AP")
        yield _table(f"{title} by class.", [names], _class_columns(rows))
    size = f"{record['cost_size']} px" if record["cost_size"] else "each row's own size"
    speed = f"Images/s is from one array at a time to boxes, on {record['machine']}."
    yield _table(f"Costs at {size}. {speed}", [names], _cost_columns(rows))


def _notes(record: Record) -> list[str]:
    by_text: dict[str, list[str]] = {}
    for row in record["rows"]:
        by_text.setdefault(row["note"], []).append(row["name"])
    return record["notes"] + [
        f"{'; '.join(names)}: {text}" for text, names in by_text.items() if text
    ]


def to_markdown(record: Record) -> str:
    def plain(text: str) -> str:
        # An underscore inside a word is no markup.
        return re.sub(
            r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
        )

    parts = [f"# {plain(record['title'])}", *(f"**{plain(text)}**" for text in record["caveats"])]
    for table in _tables(record):
        header, *rows = ([plain(cell) for cell in line] for line in table.lines)
        parts += [plain(table.caption), markdown(header, rows, table.words)]
    parts.append("\n".join(f"- {plain(note)}" for note in _notes(record)))
    return "\n\n".join(filter(None, parts)) + "\n"


def to_latex(record: Record) -> str:
    """Floats for a document that uses the booktabs and graphicx packages."""

    def plain(text: str) -> str:
        escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
        return re.sub(r"-(?=-)", "-{}", escaped)  # two would make a dash

    lines = []
    for table in _tables(record):
        header, *rows = (" & ".join(map(plain, line)) + r" \\" for line in table.lines)
        alignment = ("l" * table.words).ljust(len(table.lines[0]), "r")
        words = plain(" ".join([f"{record['title']}.", *record["caveats"], table.caption]))
        lines += [r"\begin{table}", rf"\caption{{{words}}}", r"\centering"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
        lines += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines + [f"% {plain(note)}" for note in _notes(record)]) + "\n"


def to_csv(record: Record) -> str:
    """A line for each row and measure. Scores are fractions, and parameters are counts."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    numbers, gains = ("runs", "mean", "deviation", "paper"), ("pairs", "mean", "low", "high")
    header = ["row", "measure", "status", *numbers, "against", "pairs", "gain", "low", "high"]
    writer.writerow([*header, "caveat"])
    for row in record["rows"]:
        by_class = {f"{record['per_class']}:{name}": cell for name, cell in row["classes"].items()}
        for measure, cell in (row["scores"] | by_class | row["costs"]).items():
            gain: Any = cell.get("difference") or {}
            line = [row["name"], measure, NOT_RUN if cell["mean"] is None else "measured"]
            line += [*map(cell.get, numbers), row["against"] if gain else "", *map(gain.get, gains)]
            line.append(" ".join(record["caveats"]))
            writer.writerow([as_cell(each) if isinstance(each, str) else each for each in line])
    return text.getvalue()
