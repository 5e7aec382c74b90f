"""Table 2's detectors on VOC2007, pooled and split 7:1:2 as in the paper. Needs the torch extra."""

from experiments.studies import fpd_table2, papers
from stripjax.studies import Study, figures

STUDY = Study(
    "YOLOv5s-FPD, Table 3: other detectors on VOC2007",
    "fpd_voc",
    [row for row in fpd_table2.STUDY.rows if row.name != "YOLOv5m"],
    paper=figures(
        f"{papers.MAPS} precision recall",
        {
            "Faster R-CNN": (66.4, 38.2, 68.3, 61.7),
            "SSD": (60.2, 33.2, 61.7, 56.8),
            "YOLOv3": (67.0, 38.5, 70.4, 61.5),
            "YOLOv5s": (70.7, 43.5, 72.9, 64.6),
            "YOLOv5s-FPD": (75.3, 46.9, 81.5, 67.6),
        },
    ),
    notes=[
        "The paper never defines its variants a, b and c, which score 71.4, 72.6 and 75.3 mAP50. "
        "The figures shown are c's.",
        "These scores do not compare with those on VOC's official split.",
    ],
    **papers.WITH_RECALL,
)
