"""CG-Net's modules, one at a time."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

# The paper's counts for rows 2 to 5 need this narrower last stage, which it does not mention.
NARROW = {"model.widths": (32, 64, 128, 256, 256)}
MODULES: dict[str, dict[str, object]] = {
    "GhostConv": {"model.ghost": True},
    "CG2": {"model.backbone_block": "cg2", "model.neck_block": "cg2"},
    "ATPF": {"model.pyramid": "atpf"},
    "CARAFE + BiFPN": {"model.upsample": "carafe", "model.fusion": "bifpn"},
}
BASE = "YOLOv5s, narrowed"
NOTE = "Built on the narrowed base, which is inferred. The paper's is a little smaller still."
COLUMNS = f"{papers.MAPS} parameters gflops images_per_second"

STUDY = Study(
    "CG-Net, Table 1: modules on NEU-DET",
    "yolov5s_neu",
    [
        Row("YOLOv5s"),
        Row(BASE, NARROW, note="Not in the paper: a last stage 256 wide, as CG-Net's."),
        *(Row(name, NARROW | keys, against=BASE, note=NOTE) for name, keys in MODULES.items()),
        Row("CG-Net", config="cgnet_neu", note=papers.NOTE_CGNET),
    ],
    paper=figures(
        COLUMNS,
        {
            "YOLOv5s": (69.6, 35.9, 7.0, 15.8, 96),
            "GhostConv": (74.1, 38.0, 3.9, 11.4, 120),
            "CG2": (71.5, 37.1, 2.9, 7.7, 147),
            "ATPF": (72.2, 38.6, 4.6, 13.1, 114),
            "CARAFE + BiFPN": (72.4, 37.9, 4.9, 13.8, 103),
            "CG-Net": (75.9, 39.9, 2.3, 6.5, 105),
        },
    ),
    notes=[papers.CGNET_SPEED],
    **papers.AS_PAPERS,
)
