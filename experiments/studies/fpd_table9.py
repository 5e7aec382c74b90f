"""Whether a wider and deeper YOLOv5 does as well as YOLOv5s-FPD: three rows of Table 2."""

from experiments.studies import papers
from stripjax.studies import Row, Study

ROWS = [
    Row("YOLOv5s", papers.network("yolov5s_neu")),
    Row("YOLOv5m", papers.network("yolov5m_neu")),
    Row("YOLOv5s-FPD", note=papers.NOTE_FPD),
]

STUDY = Study(
    "YOLOv5s-FPD, Table 9: YOLOv5m",
    "fpd_neu",
    ROWS,
    paper={row.name: papers.FPD_TABLE_2[row.name] for row in ROWS},
    notes=[papers.FPD_LEAK, papers.FPD_SPEED],
    **papers.BY_CLASS,
)
