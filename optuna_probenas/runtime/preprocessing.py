"""Conversion of a decoded image to a model's input."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from optuna_probenas.runtime.constants import (
    FULL_INTENSITY_RANGE,
    PIXEL_MEAN,
    PIXEL_STD,
    RESIZE_STRETCH,
    IntensityRange,
    Shape,
)
from optuna_probenas.runtime.images import DecodedImage, Pixels

# ITU-R BT.601.
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def normalize(pixels: Any) -> Any:
    """Normalize an array or a tensor of values in [0, 1] by `PIXEL_MEAN` and `PIXEL_STD`."""
    return (pixels - PIXEL_MEAN) / PIXEL_STD


def to_normalized_batch(pixels: Pixels) -> NDArray[np.float32]:
    """Convert uint8 pixels of shape (N, H, W, C) to a normalized batch of shape (N, C, H, W)."""
    return normalize(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255))


def to_session_input(session: Any, pixels: Pixels) -> NDArray[Any]:
    """Convert uint8 pixels of shape (N, H, W, 3) to the input of an ONNX Runtime session."""
    (model_input,) = session.get_inputs()
    is_uint8 = model_input.type == "tensor(uint8)"
    channel_axis = 3 if is_uint8 else 1
    if model_input.shape[channel_axis] == 1:
        pixels = (pixels @ LUMA_WEIGHTS).round().astype(np.uint8)[..., None]
    return pixels if is_uint8 else to_normalized_batch(pixels)


def is_grayscale_input(input_kind: str) -> bool:
    """Return whether an input kind, such as "grey-uint8", has a single channel."""
    return input_kind.startswith("grey")


class Preprocessor(NamedTuple):
    """Resizes decoded images to a model's input shape.

    Attributes:
        height: Input height, in pixels.
        width: Input width, in pixels.
        resize_mode: `RESIZE_STRETCH` resizes the whole image. `RESIZE_CENTER_CROP` first crops it
            to the input's aspect ratio.
        intensity_range: Values that map to black and white, for images of more than 8 bits.
    """

    height: int
    width: int
    resize_mode: str = RESIZE_STRETCH
    intensity_range: IntensityRange = FULL_INTENSITY_RANGE

    @property
    def shape(self) -> Shape:
        """The input height and width."""
        return self.height, self.width

    @property
    def longer_side(self) -> int:
        """The larger of the input height and width."""
        return max(self.height, self.width)

    def with_shape(self, shape: Shape) -> Preprocessor:
        """Return a copy that resizes to another shape."""
        return self._replace(height=shape[0], width=shape[1])

    def resize(self, image: DecodedImage) -> Pixels:
        """Return the image as uint8 RGB pixels of shape (height, width, 3)."""
        if isinstance(image, np.ndarray):
            black, white = self.intensity_range
            scaled = np.nan_to_num((image.astype(np.float32) - black) * (256 / (white - black)))
            image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8)).convert("RGB")
        size = (self.width, self.height)
        if self.resize_mode == RESIZE_STRETCH:
            return np.array(image.resize(size, Image.Resampling.BICUBIC))
        return np.array(ImageOps.fit(image, size, Image.Resampling.BICUBIC))

    def to_dict(self, input_kind: str = "float32") -> dict[str, Any]:
        """Return the "preprocessing" entry of model.json for a graph with this kind of input."""
        is_uint8 = input_kind.endswith("uint8")
        region = "the whole image" if self.resize_mode == RESIZE_STRETCH else "its center"
        steps = (
            "upright by EXIF; above 8 bits, levels to 0 and 256; RGB on white;"
            f" bicubic resize of {region} to input_shape"
        )
        if not is_uint8:
            steps += "; (x / 255 - mean) / std"
        return {
            "steps": steps,
            "fit": self.resize_mode,
            "levels": list(self.intensity_range),
            "mean": PIXEL_MEAN,
            "std": PIXEL_STD,
            "layout": "NHWC" if is_uint8 else "NCHW",
            "channels": 1 if is_grayscale_input(input_kind) else 3,
            "type": "uint8" if is_uint8 else "float32",
        }
