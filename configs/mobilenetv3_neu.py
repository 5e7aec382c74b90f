"""YOLOv5s on a MobileNetV3 backbone, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.backbone = "mobilenetv3"
    config.model.pyramid = "none"
    config.model.neck_widths = (128, 256, 384)  # to fit the paper's parameter count
    return config
