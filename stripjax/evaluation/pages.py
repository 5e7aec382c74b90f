"""What the self-contained HTML reports share."""

import base64
import io
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from stripjax.data.dataset import Sample
from stripjax.evaluation import charts
from stripjax.inference.drawing import draw

PICTURE_SIDE = 320


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(f"{template}.html.j2")
    return page.render(plot=(charts.WIDTH, charts.HEIGHT), **values)


def spread(samples: Sequence[Sample], count: int) -> list[int]:
    """Some positions in `samples`, taking each class in turn."""
    groups: dict[int, list[int]] = {}
    for i, sample in enumerate(samples):
        groups.setdefault(sample.labels[0] if len(sample.labels) else -1, []).append(i)
    turns = chain.from_iterable(zip_longest(*groups.values()))
    return [i for i in turns if i is not None][:count]


def labelled(image: np.ndarray, sample: Sample, classes: Sequence[str]) -> str:
    names = [classes[label] for label in sample.labels]
    return embed(draw(image, sample.boxes, sample.labels, names, PICTURE_SIDE))


def embed(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
