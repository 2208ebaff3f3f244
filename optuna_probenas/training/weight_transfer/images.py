"""Convert decoded images to the inputs of a pretrained network."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.runtime.preprocessing import normalize


def resize_images(pixels: Pixels, shape: Shape) -> Tensor:
    """Resize (N, H, W, 3) uint8 `pixels` to a channels-last uint8 tensor of (N, 3, *shape)."""
    images = torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(0, 3, 1, 2)
    return F.interpolate(images, shape, mode="bicubic", antialias=True)


def preprocess_images(pixels: Pixels, shape: Shape) -> Tensor:
    """Resize (N, H, W, 3) uint8 `pixels` to `shape`, and normalize them as a network's input."""
    return normalize(resize_images(pixels, shape) / 255)
