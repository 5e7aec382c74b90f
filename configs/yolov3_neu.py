"""YOLOv3, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.backbone = "darknet"
    config.model.widths = (64, 128, 256, 512, 1024)
    config.model.depths = (2, 8, 8, 4)
    config.model.pyramid = "none"
    config.model.neck = "yolov3"
    config.model.neck_widths = (256, 512, 1024)
    config.model.neck_depth = 2
    return config
