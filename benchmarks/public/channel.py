"""The MobileNet space of Channel-Bench-Macro (Su et al., TPAMI 2022)."""

from typing import override

from torch import Tensor, nn

from benchmarks.public.layers import Backbone, InvertedResidual, create_conv_bn

# In order: stage 1, the hidden layers of blocks 1 to 3, stage 2, that of block 4, and the output.
MAX_WIDTHS = (128, 768, 768, 768, 256, 1536, 1024)


class ChannelBackbone(Backbone):
    """Returns the feature map of each of the two stages.

    Args:
        encoding: One digit per entry of `MAX_WIDTHS`, which is the width in quarters of it.
    """

    def __init__(self, encoding: str) -> None:
        super().__init__()
        widths = [
            int(digit) * max_width // 4
            for digit, max_width in zip(encoding, MAX_WIDTHS, strict=True)
        ]
        stage1_width, hidden1, hidden2, hidden3, stage2_width, hidden4, output_width = widths
        self.feature_width = output_width
        self.stage1 = nn.Sequential(
            create_conv_bn(3, stage1_width, 3, stride=2),
            nn.ReLU(),
            InvertedResidual(stage1_width, hidden1, stage1_width),
            InvertedResidual(stage1_width, hidden2, stage1_width),
        )
        self.stage2 = nn.Sequential(
            InvertedResidual(stage1_width, hidden3, stage2_width, stride=2),
            InvertedResidual(stage2_width, hidden4, stage2_width),
            create_conv_bn(stage2_width, output_width, 1),
            nn.ReLU(),
        )

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        feature_map = self.stage1(images)
        return [feature_map, self.stage2(feature_map)]
