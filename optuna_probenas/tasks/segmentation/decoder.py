"""Decoding of the head's map into a mask of class IDs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.runtime.constants import Shape

# More would take longer than the network itself, and add no detail.
UPSAMPLING_FACTOR = 4


class MaskDecoder(nn.Module):
    """Upsamples the class logits bilinearly, and selects the highest one at each pixel.

    Args:
        input_shape: The shape of the model's input, which limits the size of the mask.
    """

    output_name = "mask"

    def __init__(self, input_shape: Shape) -> None:
        super().__init__()
        self.input_shape = input_shape

    def forward(self, logits: Tensor) -> Tensor:
        """Convert logits of shape (batch, classes, height, width) to uint8 masks of the images."""
        mask_shape = [
            min(input_side, UPSAMPLING_FACTOR * int(map_side))
            for input_side, map_side in zip(self.input_shape, logits.shape[2:], strict=True)
        ]
        _, class_ids = F.interpolate(logits, mask_shape, mode="bilinear").max(1)
        return class_ids.to(torch.uint8)
