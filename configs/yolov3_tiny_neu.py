"""YOLOv3-tiny, with the CG-Net paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.backbone = "darknet_tiny"
    config.model.pyramid = "none"
    config.model.neck = "yolov3_tiny"
    config.model.neck_depth = 0
    config.anchors.sizes = (((10, 14), (23, 27), (37, 58)), ((81, 82), (135, 169), (344, 319)))
    return config
