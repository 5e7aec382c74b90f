"""CSBL. The paper's table joins YOLOv5s-FPD's scores and speeds to the counts of a YOLOv5s."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

YOLOV5S = papers.network("yolov5s_neu")

STUDY = Study(
    "YOLOv5s-FPD, Table 8: CSBL",
    "fpd_neu",
    [
        Row("FPD with C3", papers.without("CSBL")),
        Row("FPD with CSBL"),
        Row("YOLOv5s with C3", YOLOV5S),
        Row(
            "YOLOv5s with CSBL",
            YOLOV5S | {"model.neck_block": "csbl"},
            against="YOLOv5s with C3",
            note="The paper's 6,009,507 parameters leave no room for 2SConv.",
        ),
        Row(
            "YOLOv5s with neither",
            YOLOV5S | {"model.neck_depth": 0},
            against="YOLOv5s with C3",
            note="With no bottlenecks in its neck it has the paper's count, to the last digit.",
        ),
    ],
    paper=figures(
        "yolov5_map50 images_per_second", {"FPD with C3": (97.4, 103), "FPD with CSBL": (97.5, 138)}
    )
    | figures(
        "parameters gflops",
        {"YOLOv5s with C3": (7.035811, 16), "YOLOv5s with CSBL": (6.009507, 13.9)},
    ),
    notes=[papers.FPD_LEAK, papers.FPD_SPEED],
    **papers.AS_PAPERS,
)
