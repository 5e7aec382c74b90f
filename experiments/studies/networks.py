"""The three main networks, each against YOLOv5s under its own paper's settings, without SSIE."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

PLAIN = {"augment.ssie.copies": 0}
FPD_BASELINE = "YOLOv5s, FPD's settings"

STUDY = Study(
    "The main networks on NEU-DET",
    "yolov5s_neu",
    [
        Row("YOLOv5s"),
        Row("CG-Net", config="cgnet_neu", note=papers.NOTE_CGNET),
        Row(FPD_BASELINE, papers.network("yolov5s_neu") | PLAIN, "fpd_neu", against=FPD_BASELINE),
        Row("YOLOv5s-FPD", PLAIN, "fpd_neu", against=FPD_BASELINE, note=papers.NOTE_FPD),
        Row("fast", {"optimiser.nominal_batch": 1}, "fast", note="Our own network and recipe."),
    ],
    paper=figures(
        f"{papers.MAPS} parameters gflops images_per_second",
        {"YOLOv5s": (69.6, 35.9, 7.0, 15.8, 96), "CG-Net": (75.9, 39.9, 2.3, 6.5, 105)},
    )
    | figures(
        f"{papers.MAPS} gflops images_per_second",
        {FPD_BASELINE: (57.8, 33.7, 16, 151), "YOLOv5s-FPD": (60.4, 35.8, 20.2, 138)},
    ),
    notes=[
        "A budget that sets size, batch and epochs makes the two YOLOv5s rows the same runs.",
        "The papers' images/s are from PyTorch: CG-Net's on an RTX 3090, and FPD's on an RTX 3060.",
    ],
    **papers.AS_PAPERS,
)
