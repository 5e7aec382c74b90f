"""What `stripjax data check` tells: as JSON, as text and as a page."""

import dataclasses
import math
import os
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from stripjax import boxes as geometry
from stripjax.console import aligned
from stripjax.data.checks import Checked
from stripjax.data.dataset import Dataset, Sample, Splits
from stripjax.data.division import by_role, note_absent_classes, without_leaks
from stripjax.data.images import read_image
from stripjax.data.problems import Problems
from stripjax.errors import InputError
from stripjax.evaluation.charts import Chart, Line
from stripjax.evaluation.pages import labelled, render, spread
from stripjax.inference.drawing import class_colour

_SHEET, _PAIRS, _DOTS = 25, 6, 4000
_SHOWN = 10  # problems of one kind, on the terminal


@dataclasses.dataclass(frozen=True)
class DataReport:
    checked: Checked
    splits: Splits  # the dataset's own, and its other images as "unsplit"
    problems: Problems  # errors first

    @classmethod
    def of(cls, checked: Checked) -> "DataReport":
        dataset, problems = checked.dataset, Problems(checked.problems)
        roles = by_role(dataset, problems)
        without_leaks(checked, roles, problems)
        note_absent_classes(dataset, roles, problems)
        placed = {sample for part in dataset.splits.values() for sample in part}
        rest = [sample for sample in dataset.samples if sample not in placed]
        problems.sort(key=lambda each: (each.severity != "error", each.kind != "leak"))
        return cls(checked, dataset.splits | ({"unsplit": rest} if rest else {}), problems)

    def to_json(self) -> dict[str, Any]:
        dataset, kinds = self.checked.dataset, Counter(each.kind for each in self.problems)
        counts = dataset.count_boxes(dataset.samples).tolist()
        return {
            "format": dataset.format,
            "images": len(dataset.samples),
            "boxes": sum(counts),
            "classes": dict(zip(dataset.classes, counts, strict=True)),
            "splits": {name: len(part) for name, part in self.splits.items()},
            "images_without_boxes": sum(not len(sample.boxes) for sample in dataset.samples),
            "unlabelled_images": kinds["unlabelled"],
            "duplicate_boxes": kinds["duplicate_box"],
            "ignored_boxes": sum(len(s.difficult) + len(s.crowds) for s in dataset.samples),
            "window": self.checked.window,
            "problems": [problem._asdict() for problem in self.problems],
        }

    def headline(self) -> str:
        facts = self.to_json()
        shapes = sorted({s.shape for s in self.checked.dataset.samples}, key=math.prod)
        sizes = " to ".join(dict.fromkeys(f"{w}x{h}" for h, w in shapes[:1] + shapes[-1:]))
        parts = [
            f"{facts['images']:,} {'grey' if self.checked.grey else 'colour'} images"
            + f" of {sizes}" * bool(sizes),
            f"{facts['boxes']:,} boxes in the {facts['format']} format",
            f"{facts['images_without_boxes']:,} defect-free images",
        ]
        if facts["ignored_boxes"]:
            parts.append(f"{facts['ignored_boxes']:,} difficult boxes or crowds are not scored")
        if facts["window"]:
            parts.append("values from {:g} to {:g} are black to white".format(*facts["window"]))
        return "; ".join(parts) + "."

    def _grouped(self) -> dict[tuple[str, str], list[tuple[str, str]]]:
        """By severity and kind, with paths from the dataset's folder."""
        groups: dict[tuple[str, str], list[tuple[str, str]]] = {}
        folder = os.path.join(self.checked.dataset.folder, "")
        for severity, kind, file, message in self.problems:
            case = file.removeprefix(folder), message.replace(f" {folder}", " ")
            groups.setdefault((severity, kind), []).append(case)
        return groups

    def _table(self) -> list[list[str]]:
        dataset = self.checked.dataset
        whole = {"all": list(dataset.samples)}
        return count_table(dataset, whole | self.splits if dataset.splits else whole)

    def to_text(self) -> str:
        lines = [self.headline(), "", aligned(self._table()), ""]
        for (severity, _), cases in self._grouped().items():
            lines += [f"{severity}: {file}: {message}" for file, message in cases[:_SHOWN]]
            if len(cases) > _SHOWN:
                lines.append(f"  and {len(cases) - _SHOWN:,} more of this kind, in the report")
        errors = len(self.problems.errors)
        return "\n".join([*lines, f"{errors} error(s), {len(self.problems) - errors} warning(s)"])

    def to_html(self) -> str:
        dataset = self.checked.dataset
        sound = [sample for sample in dataset.samples if not self.checked.contents[sample].error]
        homes = {sample: f" ({name})" for name, part in self.splits.items() for sample in part}
        copies = [link[:2] for link in self.checked.links if link.kind in ("identical", "copy")]
        copies.sort(key=lambda pair: homes[pair[0]] == homes[pair[1]])  # leaks first

        def figures(samples: Any) -> list[tuple[str, str]]:
            found = []
            for sample in samples:
                with suppress(InputError):  # far outside a window that the user gave
                    image = read_image(sample.path, self.checked.window)
                    name = sample.name + homes[sample] * bool(dataset.splits)
                    found.append((name, labelled(image, sample, dataset.classes)))
            return found

        return render(
            "data",
            title=dataset.folder.resolve().name,
            headline=self.headline(),
            problems=self._grouped(),
            table=self._table(),
            colours={name: class_colour(i) for i, name in enumerate(dataset.classes)},
            charts=_charts(dataset) if dataset.classes else [],
            pairs=[figures(pair) for pair in copies[:_PAIRS]],
            sheet=figures(sound[i] for i in spread(sound, _SHEET)),
        )


def count_table(dataset: Dataset, columns: dict[str, list[Sample]]) -> list[list[str]]:
    """A heading, then rows of images, of boxes, and of each class's boxes."""
    counts = np.array([dataset.count_boxes(part) for part in columns.values()])
    rows: list[Any] = [("images", map(len, columns.values())), ("boxes", counts.sum(1))]
    rows += zip(dataset.classes, counts.T, strict=True)
    return [["", *columns], *([name, *(f"{n:,}" for n in cells)] for name, cells in rows)]


def _charts(dataset: Dataset) -> list[Chart]:
    sizes = geometry.sizes(np.concatenate([sample.boxes for sample in dataset.samples]))
    labels = np.concatenate([sample.labels for sample in dataset.samples])
    every, shares = math.ceil(len(sizes) / _DOTS), np.linspace(0, 1, 101)
    dots, short, long = [], [], []
    for label, name in enumerate(dataset.classes):
        own, colour = sizes[labels == label], class_colour(label)
        dots.append(Line(name, colour, *own[::every].T))
        short.append(Line(name, colour, np.quantile(own.min(1), shares), shares))
        long.append(Line(name, colour, np.quantile(own.max(1), shares), shares))
    return [
        Chart("Height against width", "width", dots, dots=True),
        Chart("Share of boxes by their short side", "at most", short),
        Chart("Share of boxes by their long side", "at most", long),
    ]
