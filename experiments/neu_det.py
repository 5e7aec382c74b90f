"""Trains the networks on NEU-DET, one after another, and prints their scores as a table.

    python experiments/neu_det.py NEU-DET SPLITS short          # 224 px, batch 16, 20 epochs
    python experiments/neu_det.py NEU-DET SPLITS paper cgnet    # the paper's settings, for a GPU

Finished runs are kept and interrupted ones resume. Any --config.KEY=VALUE is passed on.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from stripjax.evaluation.scores import MEAN_APS

TRAIN = Path(__file__).parent.parent / "train.py"
NETWORKS = {"yolov5s": "YOLOv5s", "cgnet": "CG-Net", "fpd": "YOLOv5s-FPD"}
SETTINGS = {"short": {"image_size": 224, "batch_size": 16, "epochs": 20}, "paper": {}}
HEADER = "| Network | mAP50 | mAP50-95 | YOLOv5 mAP50 | YOLOv5 mAP50-95 |\n|---|--:|--:|--:|--:|"


def row(network: str, workdir: Path) -> str:
    results = json.loads((workdir / "results.json").read_bytes())
    cells = [NETWORKS[network], *(f"{results['test'][key]:.3f}" for key in MEAN_APS)]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("splits")
    parser.add_argument("settings", choices=SETTINGS)
    parser.add_argument("networks", nargs="*", default=NETWORKS, help=", ".join(NETWORKS))
    parser.add_argument("--out", type=Path, default=Path("runs"), help="holds the workdirs")
    args, passed_on = parser.parse_known_args()
    keys = {"data.path": args.data, "data.splits": args.splits, **SETTINGS[args.settings]}
    flags = [f"--config.{key}={value}" for key, value in keys.items()] + passed_on

    rows = []
    for network in args.networks:
        workdir = args.out / f"{network}-{args.settings}"
        command = [sys.executable, str(TRAIN), f"--config={network}_neu", f"--workdir={workdir}"]
        if status := subprocess.call(command + flags, stdout=sys.stderr):
            return status
        rows.append(row(network, workdir))
    print(HEADER, *rows, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
