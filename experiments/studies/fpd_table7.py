"""YOLOv5s-FPD without and with SSIE, which here comes after the split and adds no updates."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

STUDY = Study(
    "YOLOv5s-FPD, Table 7: SSIE for YOLOv5s-FPD",
    "fpd_neu",
    [Row("Without SSIE", {"augment.ssie.copies": 0}), Row("With SSIE")],
    paper=figures(
        f"{papers.MAPS} {papers.CLASSES}",
        {
            "Without SSIE": (60.4, 35.8, 64.7, 45.3, 58.2, 79.5, 54.3, 60.4),
            "With SSIE": (97.5, 73.7, 98.7, 94.6, 99.5, 97.8, 96.8, 97.6),
        },
    ),
    notes=[papers.FPD_LEAK],
    **papers.BY_CLASS,
)
