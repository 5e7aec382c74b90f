"""torchvision's Faster R-CNN and SSD as rows of a study: on our batches, scored by our evaluator.

They start from random weights and keep their own losses. Both get plain momentum SGD with the
config's rates, at a fifth of them for SSD, which has no batch norm.
"""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import detection

from stripjax.config import image_shape
from stripjax.console import say
from stripjax.data.augment import Batch
from stripjax.data.dataset import Sample
from stripjax.data.images import read_image
from stripjax.data.prepare import TrainingData, prepare
from stripjax.errors import TrainingError
from stripjax.evaluation.scores import MIN_SCORE, score
from stripjax.files import replacing, write_json
from stripjax.inference.detections import Detections
from stripjax.studies import Trainer
from stripjax.studies.trainer import Timed
from stripjax.training.progress import fitness
from stripjax.training.setup import Setup
from stripjax.training.workdir import CHECKPOINTS, RESULTS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RATE_SHARES = {"faster_rcnn": 1.0, "ssd": 0.2}


def _tensor(image: np.ndarray) -> torch.Tensor:
    return torch.tensor(image, device=DEVICE).permute(2, 0, 1).expand(3, -1, -1) / 255


def targets(batch: Batch) -> list[dict[str, torch.Tensor]]:
    """torchvision keeps label 0 for the background."""
    return [
        {
            "boxes": torch.tensor(boxes[valid], device=DEVICE),
            "labels": torch.tensor(labels[valid] + 1, device=DEVICE).long(),
        }
        for boxes, labels, valid in zip(*batch[1:], strict=True)
    ]


@torch.no_grad()
def scored(model: Any, samples: Sequence[Sample], data: TrainingData) -> dict[str, Any]:
    model.eval()
    classes, found = data.dataset.classes, []
    for sample in samples:
        (output,) = model([_tensor(read_image(sample.path, data.window))])
        boxes, scores, labels = (output[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
        found.append(Detections(boxes.astype(float), scores.astype(float), labels - 1, classes))
    return score(samples, found, classes).summary


def _save(path: Path, state: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        torch.save(state, file)


@dataclasses.dataclass(frozen=True)
class Torchvision(Trainer):
    kind: str = "faster_rcnn"  # or ssd

    def identity(self, config: ConfigDict, classes: int) -> str:
        return self.kind

    def build(self, config: ConfigDict, classes: int, threshold: float) -> Any:
        torch.manual_seed(config.seed)
        fresh = {"weights_backbone": None, "num_classes": classes + 1}
        if self.kind == "ssd":
            return detection.ssd300_vgg16(**fresh, score_thresh=threshold).to(DEVICE)
        low, high = sorted(image_shape(config))
        sizes = {"min_size": low, "max_size": high, "box_score_thresh": threshold}
        return detection.fasterrcnn_resnet50_fpn(**fresh, **sizes).to(DEVICE)

    def train(self, config: ConfigDict, classes: int, workdir: Path) -> None:
        setup = Setup.build(config, data := prepare(config.data, workdir), None)
        model, settings = self.build(config, classes, MIN_SCORE), config.optimiser
        sgd = torch.optim.SGD(model.parameters(), 0, 0.9, weight_decay=settings.weight_decay)
        path, state = workdir / CHECKPOINTS / "last.pt", dict[str, Any](epoch=0, best_score=-1.0)
        if path.exists():
            state = torch.load(path, map_location=DEVICE, weights_only=True)
            model.load_state_dict(state["model"])
            sgd.load_state_dict(state["sgd"])
        for epoch in range(state["epoch"] + 1, config.epochs + 1):
            self._epoch(setup, model.train(), sgd, epoch)
            if epoch % config.validate_every == 0 or epoch == config.epochs:
                val = scored(model, data.splits["val"], data)
                say(f"epoch {epoch}/{config.epochs}  val mAP50 {val['map50']:.3f}")
                if (merit := fitness(val["map50"], val["map50_95"])) >= state["best_score"]:
                    best = copy.deepcopy(model.state_dict())
                    state |= {"best_score": merit, "best_epoch": epoch, "best": best, "val": val}
            state |= {"epoch": epoch, "model": model.state_dict(), "sgd": sgd.state_dict()}
            _save(path, state)
        model.load_state_dict(state["best"])
        _save(workdir / "model.pt", state["best"])
        results = {"val": state["val"], "test": scored(model, data.splits["test"], data)}
        write_json(workdir / RESULTS, results | {"best_epoch": state["best_epoch"]})

    def _epoch(self, setup: Setup, model: Any, sgd: torch.optim.SGD, epoch: int) -> None:
        steps = setup.order.steps_per_epoch
        for step in range((epoch - 1) * steps, epoch * steps):
            torch.manual_seed(setup.config.seed * 2**32 + step)  # for the sampling of proposals
            rate = float(setup.step.optimiser.rates(step).learning_rate)  # type: ignore[arg-type]
            sgd.param_groups[0]["lr"] = RATE_SHARES[self.kind] * rate
            batch = setup.batch(step)
            loss: Any = sum(model(list(map(_tensor, batch.images)), targets(batch)).values())
            if not loss.isfinite():
                raise TrainingError(f"{self.kind}: diverged in epoch {epoch}")
            sgd.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), setup.config.optimiser.clip_norm)
            sgd.step()

    def to_time(self, config: ConfigDict, classes: int) -> Timed:
        model = self.build(config, classes, 0.5).eval()
        image = np.random.default_rng(0).integers(256, size=(*image_shape(config), 3), dtype="u1")

        @torch.no_grad()
        def detect() -> torch.Tensor:
            return model([_tensor(image)])[0]["boxes"].cpu()

        with FlopCounterMode(display=False) as counter:
            detect()
        parameters = sum(parameter.numel() for parameter in model.parameters())
        return {"parameters": parameters, "gflops": counter.get_total_flops() / 1e9}, detect
