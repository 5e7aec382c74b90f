"""A run's running record: `metrics.jsonl`, TensorBoard events and the terminal."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter
from tqdm import tqdm

from stripjax.console import say
from stripjax.files import write_whole
from stripjax.training.workdir import METRICS


class Logs:
    """Starts from `history`, dropping whatever an interrupted run logged after its checkpoint."""

    def __init__(
        self, workdir: Path, history: Sequence[dict[str, Any]], epochs: int, epoch_images: int
    ) -> None:
        self._metrics, self._epochs = workdir / METRICS, epochs
        write_whole(self._metrics, "".join(json.dumps(row) + "\n" for row in history))
        self._events = SummaryWriter(str(workdir), purge_step=len(history) + 1)
        self._bar = tqdm(
            total=epochs * epoch_images,
            initial=len(history) * epoch_images,
            unit=" images",
            bar_format="{desc}{percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left",
            smoothing=0,
            dynamic_ncols=True,
            leave=False,
            file=sys.stderr,
            # In a log file the bar would only be litter; each epoch's line has its figures.
            disable=None,
        )
        self._started, self._first_epoch = time.perf_counter(), len(history)

    def advance(self, epoch: int, images: int) -> None:
        self._bar.set_description(f"epoch {epoch}/{self._epochs}", refresh=False)
        self._bar.update(images)

    def record(self, row: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for key, value in row.items():
            if key not in ("epoch", "step"):
                self._events.add_scalar(key, value, row["epoch"])
        self._events.flush()
        pace = (time.perf_counter() - self._started) / (row["epoch"] - self._first_epoch)
        left = pace * (self._epochs - row["epoch"])
        say(
            f"epoch {row['epoch']:>{len(str(self._epochs))}}/{self._epochs}  "
            f"loss {row['loss']:.4f}  val mAP50 {row['val_map50']:.3f}  "
            f"mAP50-95 {row['val_map50_95']:.3f}  {row['images_per_second']:.1f} images/s  "
            f"{tqdm.format_interval(left)} left"
        )

    def close(self) -> None:
        self._bar.close()
        self._events.close()
