"""YOLOv5s on a ShuffleNetV2 backbone, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.backbone = "shufflenetv2"
    config.model.widths = (32, 32, 128, 256, 512)
    config.model.depths = (0, 3, 7, 3)
    config.model.pyramid = "none"
    return config
