"""YOLOv5s-FPD with one module left out."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

STUDY = Study(
    "YOLOv5s-FPD, Table 4: one module left out",
    "fpd_neu",
    [Row("YOLOv5s-FPD"), *(Row(f"No {name}", papers.without(name)) for name in papers.FPD_MODULES)],
    paper=figures(
        f"{papers.MAPS} images_per_second {papers.CLASSES}",
        {
            "YOLOv5s-FPD": (97.5, 73.7, 138, 98.7, 94.6, 99.5, 97.8, 96.8, 97.6),
            "No CBAM": (95.8, 69.2, 144, 97.4, 91.7, 98.2, 96.2, 95.4, 96.1),
            "No ASFF": (96.6, 70.8, 146, 98.4, 93.1, 99.5, 96.2, 96.4, 96.5),
            "No CARAFE": (96.7, 71.1, 140, 98.3, 93.1, 99.5, 96.6, 96.6, 96.3),
            "No SPPF_A": (96.9, 72.3, 126, 99.1, 93.7, 99.5, 97.1, 96.7, 95.2),
            "No DCNv2": (97.4, 73.4, 131, 98.6, 94.5, 99.5, 97.8, 96.4, 97.6),
            "No CSBL": (97.4, 73.5, 103, 98.7, 94.6, 99.5, 97.6, 96.7, 97.4),
        },
    ),
    notes=[
        papers.FPD_LEAK,
        papers.FPD_SPEED,
        "The paper's table has DCNv2 where its text speaks of BiFPN. We follow the table.",
    ],
    **papers.BY_CLASS,
)
