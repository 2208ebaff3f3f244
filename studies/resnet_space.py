"""A custom search space: ResNets like those of GreedyNASv2 (Huang et al., CVPR 2022).

cd studies && probenas search --space resnet_space:ResNetSpace --trials 30 --out ../runs/resnet
"""

import itertools
from dataclasses import dataclass

from torch import nn

import optuna_probenas as pn

STAGE_DEPTHS = (3, 4, 6, 3)
STAGE_WIDTHS = (64, 128, 256, 512)
STAGE_STRIDES = (1, 2, 2, 2)
GROUP_COUNT = 8
EXPANSION = 4
BOTTLENECK_TYPES = tuple(
    f"{conv_type}-{kernel_size}{suffix}"
    for conv_type, kernel_size, suffix in itertools.product(
        ("plain", "grouped"), (3, 5, 7), ("", "-se")
    )
)


def create_conv_bn(in_channels, out_channels, *, kernel_size=1, stride=1, groups=1):
    """Return a convolution and its batch norm."""
    conv = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        stride=stride,
        padding=kernel_size // 2,
        groups=groups,
        bias=False,
    )
    return [conv, nn.BatchNorm2d(out_channels)]


class SqueezeExcite(nn.Module):
    """Channel attention (Hu et al., CVPR 2018)."""

    def __init__(self, channels):
        super().__init__()
        reduced_channels = channels // 16
        self.gate = nn.Sequential(
            nn.Conv2d(channels, reduced_channels, 1),
            nn.ReLU(),
            nn.Conv2d(reduced_channels, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x):
        """Scale each channel by its gate."""
        return x * self.gate(x.mean((2, 3), keepdim=True))


class Bottleneck(nn.Module):
    """A residual block of one of the `BOTTLENECK_TYPES`."""

    def __init__(self, block_type, *, in_channels, width, stride):
        super().__init__()
        conv_type, kernel_size, *suffixes = block_type.split("-")
        is_grouped = conv_type == "grouped"
        hidden_channels = 2 * width if is_grouped else width
        out_channels = EXPANSION * width
        self.body = nn.Sequential(
            *create_conv_bn(in_channels, hidden_channels),
            nn.ReLU(),
            *create_conv_bn(
                hidden_channels,
                hidden_channels,
                kernel_size=int(kernel_size),
                stride=stride,
                groups=GROUP_COUNT if is_grouped else 1,
            ),
            nn.ReLU(),
            *create_conv_bn(hidden_channels, out_channels),
        )
        self.excite = SqueezeExcite(out_channels) if "se" in suffixes else nn.Identity()
        self.shortcut = nn.Sequential()
        if in_channels != out_channels or stride != 1:
            self.shortcut.extend(create_conv_bn(in_channels, out_channels, stride=stride))

    def before_training(self):
        """Zero the last batch norm, so that the block starts as the identity."""
        nn.init.zeros_(self.body[-1].weight)

    def forward(self, x):
        """Add the residual branch to the shortcut."""
        return (self.shortcut(x) + self.excite(self.body(x))).relu()


class ResNet(nn.Module):
    """The backbone that a `ResNetArchitecture` describes."""

    def __init__(self, architecture):
        super().__init__()
        widths = [4 * max(1, round(architecture.width * width / 4)) for width in STAGE_WIDTHS]
        in_channels = widths[0]
        self.stem = nn.Sequential(
            *create_conv_bn(3, in_channels, kernel_size=7, stride=2),
            nn.ReLU(),
            nn.MaxPool2d(kernel_size=3, stride=2, padding=1),
        )
        self.stages = nn.ModuleList()
        stages = zip(architecture.stages, widths, STAGE_STRIDES, strict=True)
        for block_types, width, stage_stride in stages:
            stage = nn.Sequential()
            for index, block_type in enumerate(block_types):
                stride = stage_stride if index == 0 else 1
                stage.append(
                    Bottleneck(block_type, in_channels=in_channels, width=width, stride=stride)
                )
                in_channels = EXPANSION * width
            self.stages.append(stage)

    def forward(self, images):
        """Return the feature map of each stage, finest first."""
        x = self.stem(images)
        feature_maps = []
        for stage in self.stages:
            x = stage(x)
            feature_maps.append(x)
        return feature_maps


@dataclass(frozen=True)
class ResNetArchitecture(pn.Architecture):
    """A width multiplier, and the block types of each stage."""

    family = "resnet"
    width: float
    stages: tuple[tuple[str, ...], ...]

    def backbone(self):
        """Build the network without its head."""
        return ResNet(self)


class ResNetSpace(pn.Space):
    """A resolution, a width multiplier and a block type for each of 16 layers."""

    hyperparameters = {
        "resolution": pn.Hyperparameter((128, 160, 192, 224)),
        "width": pn.Hyperparameter((0.125, 0.25, 0.375, 0.5)),
        **{
            # The first layer of a stage changes the shape, so it cannot be the identity.
            f"layer{stage}_{layer}": pn.Hyperparameter(
                BOTTLENECK_TYPES if layer == 0 else (*BOTTLENECK_TYPES, "identity")
            )
            for stage, depth in enumerate(STAGE_DEPTHS)
            for layer in range(depth)
        },
    }

    def architecture(self, values):
        """Drop the identity layers, so that equal networks are evaluated only once."""
        stages = []
        for stage, depth in enumerate(STAGE_DEPTHS):
            block_types = (values[f"layer{stage}_{layer}"] for layer in range(depth))
            stages.append(tuple(name for name in block_types if name != "identity"))
        return ResNetArchitecture(values["resolution"], values["width"], tuple(stages))
