"""A minimal custom search space: ConvMixer-like networks.

cd studies && probenas search --space own_space:ConvMixerSpace --trials 30 --out ../runs/mixer
"""

from dataclasses import dataclass

from torch import nn

import optuna_probenas as pn


class ConvMixerBlock(nn.Module):
    """A residual depthwise convolution, followed by a pointwise convolution."""

    def __init__(self, width, kernel_size):
        super().__init__()
        depthwise = nn.Conv2d(width, width, kernel_size, padding=kernel_size // 2, groups=width)
        self.space = nn.Sequential(depthwise, nn.GELU(), nn.BatchNorm2d(width))
        self.channels = nn.Sequential(nn.Conv2d(width, width, 1), nn.GELU(), nn.BatchNorm2d(width))

    def forward(self, x):
        """Mix across space, then across channels."""
        return self.channels(x + self.space(x))


@dataclass(frozen=True)
class ConvMixer(pn.Architecture):
    """The description of one network. Its fields are stored with the trial."""

    family = "convmixer"
    width: int
    depth: int
    kernel: int

    def backbone(self):
        """Build the network without its head."""
        patch_embedding = nn.Conv2d(3, self.width, kernel_size=8, stride=8)
        blocks = (ConvMixerBlock(self.width, self.kernel) for _ in range(self.depth))
        return nn.Sequential(patch_embedding, *blocks)


class ConvMixerSpace(pn.Space):
    """Each hyperparameter becomes an Optuna distribution."""

    hyperparameters = {
        "input_size": pn.Hyperparameter((96, 128, 160)),
        "width": pn.Hyperparameter((32, 64, 96, 128)),
        "depth": pn.Hyperparameter((2, 4, 6, 8)),
        "kernel": pn.Hyperparameter((3, 5, 7)),
    }

    def architecture(self, values):
        """Map the sampled values to an architecture."""
        return ConvMixer(**values)
