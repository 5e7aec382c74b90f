"""Table 1's study, on your own labels for NEU-CLS."""

import dataclasses

from experiments.studies import cgnet_table1, papers
from stripjax.studies import figures

STUDY = dataclasses.replace(
    cgnet_table1.STUDY,
    title="CG-Net, Table 2: modules on NEU-CLS",
    paper=figures(
        cgnet_table1.COLUMNS,
        {
            "YOLOv5s": (57.6, 30.6, 7.0, 15.8, 99),
            "GhostConv": (58.6, 31.0, 3.9, 11.4, 120),
            "CG2": (58.4, 30.8, 2.9, 7.7, 145),
            "ATPF": (60.2, 32.1, 4.6, 13.1, 113),
            "CARAFE + BiFPN": (57.9, 30.8, 4.9, 13.8, 103),
            "CG-Net": (60.8, 32.6, 2.3, 6.5, 110),
        },
    ),
    notes=[papers.NEU_CLS, *cgnet_table1.STUDY.notes],
)
