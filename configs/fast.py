"""Our own network and recipe: the one to start with."""

from ml_collections import ConfigDict

from stripjax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.image_size = config.model.channels = config.epochs = config.validate_every = "auto"
    config.patience = 0
    model = config.model
    model.stem = "patch"
    model.widths = (32, 32, 64, 128, 128)
    model.depths = (0, 2, 3, 3)
    model.neck_widths = (64, 128, 128)
    model.neck_depth = 2
    model.bottom_up = False
    model.backbone_block = model.neck_block = "residual"
    model.head = "anchor_free"
    config.anchor_free.iou_power = 10.0
    optimiser = config.optimiser
    optimiser.method = "muon"
    optimiser.learning_rate = 0.005
    optimiser.schedule = "linear"
    optimiser.momentum = optimiser.warmup_momentum = 0.9
    optimiser.weight_decay = 0.25
    optimiser.nominal_batch = 1
    optimiser.warmup_epochs = optimiser.warmup_bias_rate = 0.0
    optimiser.ema_decay, optimiser.ema_ramp = 0.999, 400.0
    augment = config.augment
    augment.strength = "auto"
    augment.flip_vertical = 0.5
    augment.mosaic = 0.5
    augment.mixup = augment.scale = augment.value = 0.35
    augment.calm_share = 0.2
    config.inference.border = 0
    config.inference.nms_iou = 0.5
    config.inference.votes = 8
    return config
