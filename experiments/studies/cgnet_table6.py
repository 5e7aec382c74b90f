"""Table 5's study, on your own labels for NEU-CLS."""

import dataclasses

from experiments.studies import cgnet_table5, papers
from stripjax.studies import figures

STUDY = dataclasses.replace(
    cgnet_table5.STUDY,
    title="CG-Net, Table 6: other networks on NEU-CLS",
    paper=figures(
        cgnet_table5.COLUMNS,
        {
            "YOLOv5s": (57.6, 30.6, 7.0, 15.8, 99),
            "YOLOv3": (60.1, 28.4, 61.5, 154.6, 39),
            "YOLOv3-tiny": (38.9, 14.1, 8.6, 12.9, 222),
            "MobileNetV3": (57.6, 29.1, 5.0, 11.3, 76),
            "ShuffleNetV2": (53.9, 24.5, 3.8, 8.0, 83),
            "GhostNet": (58.9, 30.9, 4.7, 7.6, 56),
            "YOLOv7-tiny": (54.0, 26.1, 6.0, 13.1, 101),
            "CG-Net": (60.8, 32.6, 2.3, 6.5, 110),
        },
    ),
    notes=[papers.NEU_CLS, *cgnet_table5.STUDY.notes],
)
