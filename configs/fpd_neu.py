"""YOLOv5s-FPD with its paper's NEU-DET settings. SSIE comes after the split, not before."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.epochs = 400
    config.batch_size = 32
    config.image_size = 608
    config.augment.ssie.copies = 9
    config.model.stem = "focus"
    config.model.deformable = True
    config.model.cbam = True
    config.model.pyramid = "sppf_a"
    config.model.neck_block = "csbl"
    config.model.upsample = "carafe"
    config.model.fusion = "weighted_last"
    config.model.asff = True
    return config
