"""YOLOv5m, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.widths = (48, 96, 192, 384, 768)
    config.model.depths = (2, 4, 6, 2)
    config.model.neck_widths = (192, 384, 768)
    config.model.neck_depth = 2
    return config
