"""The attention inside CG-Net's ATPF."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

COLUMNS = f"precision recall {papers.MAPS}"

STUDY = Study(
    "CG-Net, Table 3: attention on NEU-DET",
    "cgnet_neu",
    [Row(name, {"model.attention": name.lower()}) for name in ("CA", "SE", "CBAM", "ECA")],
    paper=figures(
        COLUMNS,
        {
            "CA": (73.4, 68.7, 75.9, 39.9),
            "SE": (66.4, 67.8, 73.5, 39.0),
            "CBAM": (71.4, 68.0, 73.0, 39.5),
            "ECA": (67.9, 68.2, 73.1, 38.6),
        },
    ),
    **papers.WITH_RECALL,
)
