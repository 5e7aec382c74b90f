"""YOLOv5s-FPD with its paper's VOC2007 settings: all images pooled, split 7:1:2, without SSIE.

The scores do not compare with those on VOC's official split, which `data.splits=""` keeps.
"""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("fpd_neu")
    config.data.path = "tfds://voc/2007"
    config.data.pipeline = "tfdata"
    config.data.splits = "new"
    config.data.test_fraction = 0.2
    config.augment.ssie.copies = 0
    return config
