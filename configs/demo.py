"""`fast` on synthetic steel, cut short: a first run that needs no download and no GPU."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("fast")
    config.data.path = "synthetic://720"
    config.epochs = 15
    config.image_size = 128
    config.model.channels = 1
    return config
