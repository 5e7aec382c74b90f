"""YOLOv7-tiny, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.backbone = config.model.neck = "elan"
    config.model.depths = (2, 2, 2, 2)
    config.model.pyramid = "sppcsp"
    config.model.neck_depth = 2
    return config
