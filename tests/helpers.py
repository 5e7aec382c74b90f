"""Small inputs that several test files build, and readers of a workdir."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

import flax.linen as nn
import numpy as np
from PIL import Image
from scipy import ndimage

from stripjax import Detector, load_config, train
from stripjax.data.dataset import Sample
from stripjax.data.tiles import Tiling
from stripjax.inference.description import Description
from stripjax.inference.preprocessing import Preprocessing
from stripjax.models.head import Head
from stripjax.nn.conv import Conv
from stripjax.training import checkpoints

ROOT = Path(__file__).parent.parent
NARROW = {"widths": (4, 8, 8, 16, 16), "depths": (1, 1, 1, 1), "neck_widths": (8, 16, 16)}

# What narrows each comparison network for a test, by its config's name. Two have fixed widths.
OTHER_NETWORKS = {
    "yolov3": NARROW | {"depths": (1, 2, 0, 1), "neck_depth": 1},
    "yolov3_tiny": {key: NARROW[key] for key in ("widths", "neck_widths")},
    "yolov7_tiny": NARROW | {"depths": (0, 2, 1, 1), "neck_depth": 1},
    "shufflenetv2": NARROW,
    "mobilenetv3": {"neck_widths": (8, 16, 16), "neck_depth": 0},
    "ghostnet": {"neck_widths": (8, 16, 16), "neck_depth": 0, "pyramid": "sppcsp"},
}


def tiny_config(folder):
    """Learns something from the `steel` fixture in seconds, at a size that is not square."""
    config = load_config("base")
    config.data.path = str(folder)
    config.epochs = 40
    config.augment.mosaic, config.augment.value = 0, 0.1
    config.batch_size = config.optimiser.nominal_batch = 8
    config.image_size = (96, 128)
    config.optimiser.ema_ramp, config.augment.scale = 250, 0.25
    config.loss.objectness, config.loss.classes = 10, 2
    config.model.channels, config.model.depths = 1, (1, 1, 1, 1)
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


def square(i):
    """An image with one light or dark square, made without a random generator."""
    x, y, side = 7 * i % 37, 11 * i % 37, 16 + i % 11
    pixels = np.full((64, 64), 128, np.uint8)
    pixels[y : y + side, x : x + side] = (20, 235)[i % 2]
    return pixels, [(("dark", "light")[i % 2], (x, y, x + side, y + side))]


def squares_config(folder):
    for i in range(0 if folder.exists() else 80):
        write_labelled(folder, f"{i:02}", *square(i))
    config = load_config("base")
    config.data.path = str(folder)
    config.epochs, config.batch_size, config.image_size = 60, 8, 64
    config.optimiser.nominal_batch, config.loss.objectness, config.loss.classes = 24, 40, 8
    config.augment.mosaic = config.augment.value = 0
    config.model.channels, config.model.depths, config.model.neck_depth = 1, (1, 1, 1, 1), 0
    config.model.widths, config.model.neck_widths = (4, 8, 8, 8, 8), (8, 8, 8)
    return config


def brief_config(folder):
    """Four epochs of eight steps, with mosaics, and with gradients pending at most steps."""
    config = squares_config(folder)
    config.epochs, config.augment.mosaic, config.optimiser.warmup_min_steps = 4, 0.5, 4
    config.optimiser.warmup_epochs = 0
    return config


def fast_config(folder):
    """A narrow `fast` on the same images."""
    config = load_config("fast")
    config.data.path = squares_config(folder).data.path
    config.epochs, config.batch_size, config.optimiser.learning_rate = 41, 8, 0.02
    config.model.widths, config.model.neck_widths = (8, 8, 16, 16, 16), (16, 16, 16)
    config.model.depths, config.model.neck_depth, config.model.head_depth = (0, 1, 0, 0), 0, 1
    return config


class Small(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, train=False):
        x, levels = nn.avg_pool(images, window_shape=(4, 4), strides=(4, 4)), []
        for stride in (8, 16, 32):
            x = Conv(8, 3, 2)(x, train)
            levels.append(Head(self.classes, stride)(x))
        return levels


class InkEngine:
    """Stands in for a network. Each patch above the grey is a defect, scored by its brightness."""

    lanes, batch_size = 1, 4

    def __init__(self):
        self.batches = []

    def start(self, canvases, thresholds, size):
        self.batches.append(len(canvases))
        return lambda: [self._find(canvas[..., 0], thresholds[0]) for canvas in canvases]

    def _find(self, canvas, threshold):
        patches = ndimage.find_objects(ndimage.label(canvas > 127, np.ones((3, 3)))[0])
        rows = [
            (x.start, y.start, x.stop, y.stop, (canvas[y, x].max() - 127) / 128) for y, x in patches
        ]
        table = np.array(sorted((r for r in rows if r[4] > threshold), key=lambda r: -r[4]))
        table = table.reshape(-1, 5)
        return table[:, :4], table[:, 4], np.zeros(len(table), int)


def ink_detector(overlap=0.25, name="ink", tile=64):
    preprocessing = Preprocessing(64, 64, 0, 1, tiling=Tiling(tile, tile, overlap))
    return Detector(
        Description(None, (name,), None, preprocessing, 0.5, 300, (0.1,), []), InkEngine()
    )


def train_small(config, workdir):
    """Trains `Small`, which compiles in a fraction of a real network's time."""
    return train(config, workdir, model=Small(2))


def history(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def snapshot(workdir):
    files = (path for path in workdir.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in files}


def tensorboard_losses(workdir):
    import tensorflow as tf
    from tensorboardX.proto.event_pb2 import Event  # loads PyTorch, so not in every process

    records = tf.data.TFRecordDataset([str(path) for path in workdir.glob("events.out.tfevents.*")])
    events = [Event.FromString(record) for record in records.as_numpy_iterator()]
    return [(e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == "loss"]


def outcome(workdir):
    """All that two runs must share to count as the same: the model, the log and the last state."""
    untimed = [row | {"time": 0, "images_per_second": 0} for row in history(workdir)]
    arrays, _ = checkpoints._read(checkpoints.saved_in(workdir / "checkpoints")[0])
    state = {name: array.tobytes() for name, array in arrays.items()}
    return (workdir / "model.safetensors").read_bytes(), untimed, state
