"""`fast` on the first layers of an ImageNet ResNet-18: fewer epochs, each three times the work."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("fast")
    config.init_from = "hf://timm/resnet18.a1_in1k"
    config.model.stem = "resnet"
    config.model.widths = (64, 64, 128, 256, 128)
    config.model.depths = (2, 2, 1, 0)
    return config
