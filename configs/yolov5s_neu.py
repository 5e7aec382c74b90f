"""YOLOv5s, the baseline of both papers, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.epochs = 150
    config.batch_size = 8
    return config
