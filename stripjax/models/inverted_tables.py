"""The layers of the two backbones that their papers give as tables."""

from typing import NamedTuple


class Unit(NamedTuple):
    """One inverted bottleneck."""

    size: int  # of the depthwise kernel
    hidden: int
    features: int
    stride: int = 1
    gate: int = 0  # the width inside squeeze-and-excitation; 0 has none
    hard_swish: bool = False  # or else ReLU


STEM_WIDTH = 16

# Each has four stages, which end at strides 4, 8, 16 and 32.
TABLES = {
    # MobileNetV3-Large (Howard et al., 2019)
    "mobilenetv3": (
        (Unit(3, 16, 16), Unit(3, 64, 24, 2), Unit(3, 72, 24)),
        (Unit(5, 72, 40, 2, 24), *[Unit(5, 120, 40, 1, 32)] * 2),
        (
            Unit(3, 240, 80, 2, 0, True),
            *(Unit(3, hidden, 80, 1, 0, True) for hidden in (200, 184, 184)),
            Unit(3, 480, 112, 1, 120, True),
            Unit(3, 672, 112, 1, 168, True),
        ),
        (Unit(5, 672, 160, 2, 168, True), *[Unit(5, 960, 160, 1, 240, True)] * 2),
    ),
    # GhostNet 1.0 (Han et al., 2020)
    "ghostnet": (
        (Unit(3, 16, 16), Unit(3, 48, 24, 2), Unit(3, 72, 24)),
        (Unit(5, 72, 40, 2, 20), Unit(5, 120, 40, 1, 32)),
        (
            Unit(3, 240, 80, 2),
            *(Unit(3, hidden, 80) for hidden in (200, 184, 184)),
            Unit(3, 480, 112, 1, 120),
            Unit(3, 672, 112, 1, 168),
        ),
        (Unit(5, 672, 160, 2, 168), *[Unit(5, 960, 160), Unit(5, 960, 160, 1, 240)] * 2),
    ),
}
