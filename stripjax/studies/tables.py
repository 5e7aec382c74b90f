"""A study's record as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from stripjax.inference.outputs import as_cell
from stripjax.studies.study import COSTS, SCORES
from stripjax.studies.summary import Record

NOT_RUN = "not run"
Table = list[list[str]]  # the header first; a row's name, then numbers
UNITS = {"parameters": 1e6, "gflops": 1, "images_per_second": 1}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "*": "{*}"},
    **{"[": "{[}", "]": "{]}", "±": r"$\pm$", "×": r"$\times$"},
}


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
        return NOT_RUN if row["against"] else ""
    mean, low, high = (100 * (gain[key] or 0) for key in ("mean", "low", "high"))
    interval = "no interval" if gain["low"] is None else f"{low:+z.1f} to {high:+z.1f}"
    return f"{mean:+z.1f} ({interval})"


def _count(row: Record) -> str:
    states = Counter(run["status"] for run in row["runs"])
    failures = f", {states['failed']} failed" * ("failed" in states)
    return f"{states['finished']} of {states.total()}{failures}"


def _table(record: Record, group: str, titles: dict[str, str], gains: bool = False) -> Table:
    """A column for each of `titles`, then its gain if asked, and the paper's if that has one."""
    rows = record["rows"]
    columns = [["Row", *(row["name"] for row in rows)]]
    if gains and not _only_baseline(record):
        columns.append(["Against", *(row["against"] or "" for row in rows)])
    columns += [["Runs", *map(_count, rows)]] if gains else []
    for key, title in titles.items():
        cells, unit = [row[group][key] for row in rows], UNITS[key] if group == "costs" else 0.01
        ours = [_cost(key, cell["mean"]) if group == "costs" else _spread(cell) for cell in cells]
        columns.append([title, *ours])
        if gains and rows[1:]:
            columns.append(["Gain", *map(_gain, rows, cells)])
        if any(printed := [cell["paper"] for cell in cells]):
            digits = 0 if key == "images_per_second" else 1
            columns.append(["Paper", *(f"{v / unit:.{digits}f}" if v else "" for v in printed)])
    return [list(line) for line in zip(*columns, strict=True)]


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


def _sections(record: Record) -> Iterator[tuple[str, Table]]:
    """Each table, with its caption."""
    scores = {key: SCORES[key] for key in record["scores"]}
    yield _method(record), _table(record, "scores", scores, gains=True)
    if classes := record["rows"][0]["classes"]:
        title = SCORES[record["per_class"].replace("ap", "map")].replace("mAP", "AP")
        yield f"{title} by class.", _table(record, "classes", {name: name for name in classes})
    size = f"{record['cost_size']} px" if record["cost_size"] else "each row's own size"
    speed = f"Images/s is from one array at a time to boxes, on {record['machine']}."
    yield f"Costs at {size}. {speed}", _table(record, "costs", COSTS)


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
    for caption, table in _sections(record):
        header, *rows = ([plain(cell) for cell in line] for line in table)
        parts += [plain(caption), markdown(header, rows, 1 + (header[1] == "Against"))]
    parts.append("\n".join(f"- {plain(note)}" for note in _notes(record)))
    return "\n\n".join(filter(None, parts)) + "\n"


def to_latex(record: Record) -> str:
    """Floats for a document that uses the booktabs and graphicx packages."""

    def plain(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    lines = []
    for caption, table in _sections(record):
        header, *rows = (" & ".join(map(plain, line)) + r" \\" for line in table)
        words = plain(" ".join([f"{record['title']}.", *record["caveats"], caption]))
        lines += [r"\begin{table}", rf"\caption{{{words}}}", r"\centering"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}", r"\toprule", header]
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
