"""YOLOv5s without and with SSIE, which here comes after the split and adds no updates."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

STUDY = Study(
    "YOLOv5s-FPD, Table 6: SSIE for YOLOv5s",
    "fpd_neu",
    [Row("Without SSIE", {"augment.ssie.copies": 0}), Row("With SSIE")],
    papers.network("yolov5s_neu"),
    paper=figures(
        f"{papers.MAPS} {papers.CLASSES}",
        {
            "Without SSIE": (57.8, 33.7, 60.7, 41.0, 55.6, 72.4, 54.1, 62.7),
            "With SSIE": (95.7, 68.6, 96.8, 91.3, 98.8, 96.4, 95.2, 95.9),
        },
    ),
    notes=[papers.FPD_LEAK],
    **papers.BY_CLASS,
)
