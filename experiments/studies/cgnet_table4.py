"""Table 3's study, on your own labels for NEU-CLS."""

import dataclasses

from experiments.studies import cgnet_table3, papers
from stripjax.studies import figures

STUDY = dataclasses.replace(
    cgnet_table3.STUDY,
    title="CG-Net, Table 4: attention on NEU-CLS",
    paper=figures(
        cgnet_table3.COLUMNS,
        {
            "CA": (54.3, 64.2, 60.8, 32.6),
            "SE": (59.4, 63.1, 61.1, 31.9),
            "CBAM": (58.9, 62.2, 59.6, 32.5),
            "ECA": (54.8, 62.1, 58.0, 30.9),
        },
    ),
    notes=[papers.NEU_CLS, *cgnet_table3.STUDY.notes],
)
