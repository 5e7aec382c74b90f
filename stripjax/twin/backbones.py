"""The backbones, under the layer names of the stored formats."""

from torch import Tensor, nn

from stripjax.models.architecture import Architecture
from stripjax.models.inverted_tables import STEM_WIDTH, TABLES
from stripjax.twin.attention import CBAM
from stripjax.twin.conv import Conv, DeformConv, Focus, GhostConv
from stripjax.twin.mobile import GhostBottleneck, InvertedResidual, ShuffleUnit
from stripjax.twin.resnet import ResNetStage, ResNetStem
from stripjax.twin.stages import ATPF, ELAN, SPPCSP, SPPF, DarknetStage, stage


class Backbone(nn.Sequential):
    """Its layers in a row, of which three are tapped. `widths` are theirs."""

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        self.taps = ["stage3", "stage4"]
        self.widths = list(design.widths[2:])
        getattr(self, f"_{design.backbone}")(design)
        last = self.widths[-1]
        if design.cbam:
            self.cbam = CBAM(last)
        if design.pyramid == "atpf":
            self.pyramid: nn.Module = ATPF(last, design.attention)
        elif design.pyramid == "sppcsp":
            self.pyramid, self.widths[-1] = SPPCSP(last), last // 2
        elif design.pyramid != "none":
            self.pyramid = SPPF(last, extended=design.pyramid == "sppf_a")

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for name, layer in self.named_children():
            x = layer(x)
            if name in self.taps:
                features.append(x)
        return [*features, x]

    def _yolov5(self, design: Architecture) -> None:
        widths = design.widths
        if design.stem == "conv":
            self.stem = Conv(design.channels, widths[0], 6, 2)
        elif design.stem == "resnet":
            self.stem = ResNetStem(design.channels, widths[0])
        else:
            self.stem = Focus(design.channels, widths[0], 2 if design.stem == "patch" else 1)
        down = DeformConv if design.deformable else GhostConv if design.ghost else Conv
        for level, depth in enumerate(design.depths, 2):
            inputs, width = widths[level - 2 : level]
            if design.stem == "resnet" and level < 5:
                stride = 1 if level == 2 else 2
                self.add_module(f"stage{level}", ResNetStage(inputs, width, depth, stride))
                continue
            if (level, design.stem) != (2, "patch"):
                self.add_module(f"down{level}", down(inputs, width, 3, 2))
                inputs = width
            self.add_module(
                f"stage{level}", stage(design.backbone_block, inputs, width, depth, True)
            )

    def _darknet(self, design: Architecture) -> None:
        widths = (design.widths[0] // 2, *design.widths)
        self.stem = Conv(design.channels, widths[0], 3)
        for level, depth in enumerate((1, *design.depths), 1):
            inputs, width = widths[level - 1 : level + 1]
            self.add_module(f"down{level}", Conv(inputs, width, 3, 2))
            self.add_module(f"stage{level}", DarknetStage(width, width, depth, True))

    def _darknet_tiny(self, design: Architecture) -> None:
        widths = (design.widths[0] // 2, *design.widths)
        self.stem = Conv(design.channels, widths[0], 3)
        for level in range(1, 6):
            self.add_module(f"pool{level}", nn.MaxPool2d(2))
            self.add_module(f"stage{level}", Conv(widths[level - 1], widths[level], 3))
        self.pad, self.pool = nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)
        self.widths[-1] *= 2
        self.widen = Conv(widths[-1], self.widths[-1], 3)

    def _elan(self, design: Architecture) -> None:
        inputs = design.widths[1]
        self.stem = Conv(design.channels, design.widths[0], 3, 2)
        self.down2 = Conv(design.widths[0], inputs, 3, 2)
        for level, depth in enumerate(design.depths, 2):
            if level > 2:
                self.add_module(f"pool{level}", nn.MaxPool2d(2))
            self.add_module(
                f"stage{level}", ELAN(inputs, inputs := design.widths[level - 1], depth)
            )

    def _from_table(self, design: Architecture, block: type, activation: nn.Module) -> None:
        self.stem = Conv(design.channels, inputs := STEM_WIDTH, 3, 2, silu=False)
        self.activation = activation
        stages = TABLES[design.backbone]
        for level, units in enumerate(stages, 2):
            for i, unit in enumerate(units):
                self.add_module(f"stage{level}_{i}", block(inputs, unit))
                inputs = unit.features
        self.taps = [f"stage{level}_{len(stages[level - 2]) - 1}" for level in (3, 4)]
        self.widths = [units[-1].features for units in stages[1:]]

    def _mobilenetv3(self, design: Architecture) -> None:
        self._from_table(design, InvertedResidual, nn.Hardswish())

    def _ghostnet(self, design: Architecture) -> None:
        self._from_table(design, GhostBottleneck, nn.ReLU())

    def _shufflenetv2(self, design: Architecture) -> None:
        self.stem = ResNetStem(design.channels, design.widths[1], 3)
        for level in (3, 4, 5):
            inputs, width = design.widths[level - 2 : level]
            self.add_module(f"stage{level}_0", ShuffleUnit(inputs, width, 2))
            for i in range(design.depths[level - 2]):
                self.add_module(f"stage{level}_{i + 1}", ShuffleUnit(width, width, 1))
        self.taps = [f"stage{level}_{design.depths[level - 2]}" for level in (3, 4)]
