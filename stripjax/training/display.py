"""The terminal during training: a progress bar, and a line for each epoch."""

import sys
import time
from typing import Any

from tqdm import tqdm

from stripjax import console


def describe_scores(row: dict[str, Any]) -> str:
    return f"val mAP50 {row['val_map50']:.3f}  mAP50-95 {row['val_map50_95']:.3f}"


class Display:
    def __init__(self, epochs: int, epoch_images: int, images_done: int) -> None:
        self._epochs, self._epoch_images = epochs, epoch_images
        self._first = self._done = images_done
        self._started = time.perf_counter()
        self._bar = tqdm(
            total=epochs * epoch_images,
            initial=images_done,
            unit=" images",
            bar_format="{desc}{percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left",
            smoothing=0,
            dynamic_ncols=True,
            leave=False,
            file=sys.stderr,
            # In a log file the bar would only be litter; each epoch's line has its figures.
            disable=console.silent or None,
        )

    def advance(self, epoch: int, images: int) -> None:
        self._done += images
        self._bar.set_description(f"epoch {epoch}/{self._epochs}", refresh=False)
        self._bar.update(images)

    def show(self, row: dict[str, Any]) -> None:
        parts = [
            f"epoch {row['epoch']:>{len(str(self._epochs))}}/{self._epochs}",
            f"loss {row['loss']:.4f}",
            describe_scores(row),
            f"{row['images_per_second']:.1f} images/s",
        ]
        if self._done > self._first:
            pace = (time.perf_counter() - self._started) / (self._done - self._first)
            left = pace * (self._epochs * self._epoch_images - self._done)
            parts.append(f"{tqdm.format_interval(left)} left")
        if row["skipped_steps"]:
            parts.append(f"skipped {row['skipped_steps']} non-finite step(s)")
        console.say("  ".join(parts))

    def close(self) -> None:
        self._bar.close()
