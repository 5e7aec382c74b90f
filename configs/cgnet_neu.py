"""CG-Net with its paper's NEU-DET settings."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("yolov5s_neu")
    config.model.widths = (32, 64, 128, 256, 256)
    config.model.ghost = True
    config.model.backbone_block = "cg2"
    config.model.neck_block = "cg2"
    config.model.pyramid = "atpf"
    config.model.upsample = "carafe"
    config.model.fusion = "bifpn"
    return config
