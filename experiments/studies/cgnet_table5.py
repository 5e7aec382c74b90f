"""CG-Net against other networks, all with YOLOv5's head, loss and recipe."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

COLUMNS = f"{papers.MAPS} parameters gflops images_per_second"
NOTE = (
    "The paper does not give the neck's widths, which decide much of the count. The last "
    "output is 384 wide here, which fits its parameter count but not its GFLOPs."
)

STUDY = Study(
    "CG-Net, Table 5: other networks on NEU-DET",
    "yolov5s_neu",
    [
        Row("YOLOv5s"),
        Row("YOLOv3", config="yolov3_neu"),
        Row("YOLOv3-tiny", config="yolov3_tiny_neu"),
        Row("MobileNetV3", config="mobilenetv3_neu", note=NOTE),
        Row("ShuffleNetV2", config="shufflenetv2_neu"),
        Row("GhostNet", config="ghostnet_neu", note=NOTE),
        Row(
            "YOLOv7-tiny",
            config="yolov7_tiny_neu",
            note="With SiLU and YOLOv5's loss, not its own.",
        ),
        Row("CG-Net", config="cgnet_neu", note=papers.NOTE_CGNET),
    ],
    paper=figures(
        COLUMNS,
        {
            "YOLOv5s": (69.6, 35.9, 7.0, 15.8, 96),
            "YOLOv3": (73.1, 37.0, 61.5, 154.6, 40),
            "YOLOv3-tiny": (54.0, 22.4, 8.6, 12.9, 172),
            "MobileNetV3": (71.9, 36.6, 5.0, 11.3, 72),
            "ShuffleNetV2": (63.7, 31.5, 3.8, 8.0, 83),
            "GhostNet": (73.2, 36.6, 4.7, 7.6, 74),
            "YOLOv7-tiny": (69.3, 32.6, 6.0, 13.1, 99),
            "CG-Net": (75.9, 39.9, 2.3, 6.5, 105),
        },
    ),
    notes=[papers.CGNET_SPEED],
    **papers.AS_PAPERS,
)
