"""A narrow YOLOv5 on synthetic steel: a first run that needs no download and no GPU."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.data.path = "synthetic://720"
    config.epochs = 25
    config.image_size = 128
    config.model.channels = 1
    config.model.widths = (16, 32, 64, 96, 128)
    config.model.depths = (1, 1, 1, 1)
    config.model.neck_widths = (48, 64, 96)
    # A short run needs an update after every batch, and an average that sets in sooner.
    config.optimiser.nominal_batch = 16
    config.optimiser.ema_ramp = 250.0
    config.loss.objectness = 10.0  # offsets the gain's fall with the image's area
    config.loss.classes = 2.0
    config.augment.scale = 0.25
    return config
