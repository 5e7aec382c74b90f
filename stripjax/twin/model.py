"""A trained model in PyTorch: opening one, running it and saving it."""

from pathlib import Path

import torch
from torch import Tensor

from stripjax.errors import InputError
from stripjax.inference.description import Description, Threshold, model_path
from stripjax.inference.model_file import read_model, write_torch_model
from stripjax.models.state_dict import to_state_dict
from stripjax.twin.detect import decode, suppress
from stripjax.twin.network import Network


class Model(Network):
    """The twin with a model's `description`: its classes, anchors and preprocessing."""

    anchors: Tensor | None

    def __init__(self, description: Description) -> None:
        assert description.architecture is not None
        super().__init__(description.architecture, len(description.classes))
        self.description = description
        anchors = None if description.anchors is None else torch.tensor(description.anchor_array)
        self.register_buffer("anchors", anchors, persistent=False)

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        """Opens a workdir or a model file, in evaluation mode."""
        path = model_path(path)
        description, variables = read_model(path)
        if description.architecture is None:
            raise InputError(
                f"{path}: holds your own module, which has no twin; "
                "stripjax.parity.load_into puts its weights in a PyTorch module of yours"
            )
        model = cls(description)
        model.load_state_dict({k: torch.tensor(v) for k, v in to_state_dict(variables).items()})
        return model.eval()

    def save(self, path: str | Path) -> None:
        """Writes a file that every command takes as a MODEL."""
        write_torch_model(Path(path), self.description, self.state_dict())

    @torch.no_grad()
    def detect(self, images: Tensor, threshold: Threshold = None) -> list[dict[str, Tensor]]:
        """Each image's `boxes`, `scores` and `labels`, from (B, channels, H, W) in 0..1."""
        stored = self.description.with_threshold(threshold)
        boxes, scores = decode(self(images), self.anchors)
        return suppress(boxes, scores, stored.thresholds, *stored.suppression)
