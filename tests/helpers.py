"""Small inputs that several test files build."""

from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from stripjax import load_config
from stripjax.data.dataset import Sample

ROOT = Path(__file__).parent.parent


def tiny_config(folder):
    """Learns something from the `steel` fixture in seconds, at a size that is not square."""
    config = load_config("demo")
    config.data.path = str(folder)
    config.epochs = 40
    config.augment.mosaic, config.augment.value = 0, 0.1
    config.batch_size = config.optimiser.nominal_batch = 8
    config.image_size = (96, 128)
    config.model.widths = (8, 16, 32, 32, 32)
    config.model.neck_widths = (32, 32, 32)
    return config


def random_boxes(rng, count, width=100, height=80):
    low = rng.uniform(0, 0.7, (count, 2))
    high = low + rng.uniform(0.05, 0.3, (count, 2))
    return np.hstack([low, high]) * (width, height, width, height)


def sample(boxes, labels, name="image", shape=(80, 100)):
    boxes = np.reshape(np.array(boxes, float), (-1, 4))
    return Sample(name, Path(f"{name}.png"), shape, boxes, np.array(labels, int))


def voc_xml(objects, width, height):
    """`objects` are (class name, box) pairs."""
    parts = [f"<size><width>{width}</width><height>{height}</height></size>"]
    for name, (x1, y1, x2, y2) in objects:
        corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        parts.append(f"<object><name>{escape(name)}</name><bndbox>{corners}</bndbox></object>")
    return "<annotation>\n" + "\n".join(parts) + "\n</annotation>\n"


def write_labelled(folder, name, pixels, objects):
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / f"{name}.png")
    xml = voc_xml(objects, pixels.shape[1], pixels.shape[0])
    (folder / f"{name}.xml").write_text(xml, encoding="utf-8")


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
