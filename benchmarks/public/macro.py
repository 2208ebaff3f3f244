"""NAS-Bench-Macro (Su et al., CVPR 2021)."""

from typing import override

from torch import Tensor, nn

from benchmarks.public.layers import Backbone, InvertedResidual, create_conv_bn

STEM_WIDTH = 32
OUTPUT_WIDTH = 1280
LAYER_COUNT = 8
STAGE_SLICES = (slice(0, 2), slice(2, 5), slice(5, 8))
IDENTITY_CODE = "0"
LAYER_CODES = (IDENTITY_CODE, "1", "2")
EXPANSION_RATIOS = {"1": 3, "2": 6}
KERNEL_SIZES = {"1": 3, "2": 5}


class MacroBackbone(Backbone):
    """Returns the feature map of each of the three stages.

    Args:
        encoding: One of `LAYER_CODES` per layer.
    """

    def __init__(self, encoding: str) -> None:
        super().__init__()
        self.feature_width = OUTPUT_WIDTH
        self.stem = nn.Sequential(create_conv_bn(3, STEM_WIDTH, 3), nn.ReLU())
        self.stages = nn.ModuleList()
        width = STEM_WIDTH
        for stage_slice in STAGE_SLICES:
            self.stages.append(_create_stage(encoding[stage_slice], width))
            width *= 2
        self.head = nn.Sequential(create_conv_bn(width, OUTPUT_WIDTH, 1), nn.ReLU())

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        feature_maps = []
        for stage in self.stages:
            x = stage(x)
            feature_maps.append(x)
        return [*feature_maps[:-1], self.head(x)]


def canonicalize_encoding(encoding: str) -> str:
    """Move the identity layers to the end of their stage, as the benchmark's table lists them.

    The first layer of a stage downsamples, so it is never a plain identity and does not move.
    """
    stages = []
    for stage_slice in STAGE_SLICES:
        codes = encoding[stage_slice]
        without_identities = codes[0] + codes[1:].replace(IDENTITY_CODE, "")
        stages.append(without_identities.ljust(len(codes), IDENTITY_CODE))
    return "".join(stages)


def _create_stage(codes: str, in_channels: int) -> nn.Sequential:
    """Create a stage whose first layer halves the resolution and doubles the width."""
    out_channels = 2 * in_channels
    downsampling: nn.Module
    if codes[0] == IDENTITY_CODE:
        downsampling = create_conv_bn(in_channels, out_channels, 1, stride=2)
    else:
        downsampling = _create_block(codes[0], in_channels, stride=2)
    blocks = [
        _create_block(code, out_channels, stride=1) for code in codes[1:] if code != IDENTITY_CODE
    ]
    return nn.Sequential(downsampling, *blocks)


def _create_block(code: str, in_channels: int, *, stride: int) -> InvertedResidual:
    return InvertedResidual(
        in_channels,
        in_channels * EXPANSION_RATIOS[code],
        in_channels * stride,
        kernel_size=KERNEL_SIZES[code],
        stride=stride,
    )
