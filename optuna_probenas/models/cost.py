"""Parameter and MAC counts, from which the cost formulas are composed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(kw_only=True)
class Cost:
    """An accumulator of a network's cost.

    Attributes:
        params: Number of parameters.
        macs: Number of multiply-accumulates for one image.
    """

    params: int = 0
    macs: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(params=self.params + other.params, macs=self.macs + other.macs)

    def add_linear(
        self, fan_in: int, out_channels: int, *, locations: int, bias: bool = True
    ) -> None:
        """Add a linear layer or a convolution.

        Args:
            fan_in: Number of inputs to each output value.
            out_channels: Number of output channels.
            locations: Number of tokens or output locations that the layer is applied at.
            bias: Whether the layer has a bias.
        """
        self.params += fan_in * out_channels
        if bias:
            self.params += out_channels
        self.macs += fan_in * out_channels * locations

    def add_norm(self, channels: int) -> None:
        """Add the scale and shift of a normalization layer. Its MACs are not counted."""
        self.params += 2 * channels
