"""What the leak is worth: SSIE before the split, as in YOLOv5s-FPD's paper, against SSIE after.

Every image becomes ten, in both orders, and each split gets as many. So the two make the same
number of updates, and are scored on the same mixture of originals and variants.
"""

from typing import Any

from experiments.enlarging import Enlarged, Leaked
from experiments.studies import papers
from stripjax.studies import Budget, Row, Study, figures


def pair(name: str, config: str, settings: dict[str, Any], note: str = "") -> list[Row]:
    control = f"{name}, split first"
    return [
        Row(control, settings, config, against=control, trainer=Enlarged(), note=note),
        Row(f"{name}, SSIE first", settings, config, against=control, trainer=Leaked(), note=note),
    ]


THEIRS = pair("YOLOv5s", "fpd_neu", papers.network("yolov5s_neu"))
THEIRS += pair("YOLOv5s-FPD", "fpd_neu", {}, papers.NOTE_FPD)
# An epoch is ten of the usual, so the augmentation is as strong as in a long run.
OURS = pair("fast", "fast", {"augment.strength": 1.0, "optimiser.nominal_batch": 1})

STUDY = Study(
    "The leak: SSIE before and after splitting",
    "fpd_neu",
    THEIRS + OURS,
    {"augment.ssie.copies": 9},
    paper=figures(
        f"{papers.MAPS} gflops images_per_second",
        {
            "YOLOv5s, SSIE first": (95.7, 68.6, 16, 151),
            "YOLOv5s-FPD, SSIE first": (97.5, 73.7, 20.2, 138),
        },
    ),
    notes=[
        "Each split has ten times the images stated above. A pair's test images differ.",
        "The reduced budget trains only fast: two cores cannot train the paper's networks until "
        "they remember single images, which is what the leak rewards.",
        papers.FPD_SPEED,
    ],
    budgets={
        "paper": Budget(seeds=1, splits=3),
        "reduced": Budget(
            papers.SHORT | {"epochs": 7, "validate_every": 7},
            seeds=1,
            splits=3,
            rows=[row.name for row in OURS],
        ),
    },
    **papers.MEASURES,
)
