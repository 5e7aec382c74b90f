"""YOLOv5s-FPD against other detectors, all with its settings. Needs the torch extra."""

from experiments.studies import papers
from experiments.torchvision_detectors import Torchvision
from stripjax.studies import Row, Study

STUDY = Study(
    "YOLOv5s-FPD, Table 2: other detectors on NEU-DET",
    "fpd_neu",
    [
        Row("YOLOv5s", papers.network("yolov5s_neu")),
        Row("Faster R-CNN", trainer=Torchvision(kind="faster_rcnn"), note=papers.NOTE_FASTER_RCNN),
        Row("SSD", trainer=Torchvision(kind="ssd"), note=papers.NOTE_SSD),
        Row("YOLOv3", papers.network("yolov3_neu"), note=papers.NOTE_YOLOV3),
        Row("YOLOv5m", papers.network("yolov5m_neu")),
        Row("YOLOv5s-FPD", note=papers.NOTE_FPD),
    ],
    paper=papers.FPD_TABLE_2,
    notes=[papers.FPD_LEAK, papers.FPD_SPEED],
    **papers.BY_CLASS,
)
