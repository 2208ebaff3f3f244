"""Inference with the model of a bundle."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from optuna_probenas.runtime.constants import BUNDLE_FORMAT, CPU_PROVIDER, FULL_INTENSITY_RANGE
from optuna_probenas.runtime.images import (
    JPEG_FORMATS,
    MAX_PIXEL_COUNT,
    DecodedImage,
    convert_to_upright,
    get_image_shape,
    open_image,
    read_image,
)
from optuna_probenas.runtime.postprocessing import POSTPROCESSORS, ImageSize
from optuna_probenas.runtime.preprocessing import Preprocessor, to_session_input

EXIF_ORIENTATION_TAG = 274
# The EXIF orientations that swap width and height.
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
# An image that stays within this fraction of the intensity range above black counts as blank.
BLANK_INTENSITY_FRACTION = 1 / 64


class Predictor:
    """Runs the model of a bundle on one image per call.

    Args:
        directory: The bundle, with model.json and model.onnx. Defaults to the directory of this
            file.
        provider_options: Options of the execution provider, which add to or replace those in
            model.json.

    Attributes:
        labels: Class names, by class ID.
        task: Name of the model's task.
        threshold: Minimum score of a returned box. It can be changed between calls.
        preprocessor: Resizes images to the model's input.
        postprocessor: Decodes the model's output.
        session: The ONNX Runtime session.

    Raises:
        ValueError: If model.json has another format than this script reads.
    """

    def __init__(
        self, directory: str | Path | None = None, provider_options: Mapping[str, str] | None = None
    ) -> None:
        directory = Path(directory or Path(__file__).resolve().parent)
        metadata = json.loads((directory / "model.json").read_bytes())
        if metadata["format"] != BUNDLE_FORMAT:
            raise ValueError(
                f"model.json has format {metadata['format']!r}, but this script reads format"
                f" {BUNDLE_FORMAT}. Use the predict.py that came with the model"
            )
        self.labels = metadata["labels"]
        self.task = metadata["task"]
        self.threshold = metadata.get("threshold", 0.0)
        height, width = metadata["input_shape"]
        self.preprocessor = Preprocessor(
            height,
            width,
            resize_mode=metadata["preprocessing"]["fit"],
            intensity_range=tuple(metadata["preprocessing"]["levels"]),
        )
        self.postprocessor = POSTPROCESSORS[self.task](self.labels)
        target = metadata["target"]
        self.session = _create_session(
            directory / "model.onnx",
            provider=target["provider"],
            provider_options={**target.get("provider_options", {}), **(provider_options or {})},
            threads=target["threads"],
        )

    def __call__(self, image: str | Path | DecodedImage) -> Any:
        """Run the model on a path, a Pillow image or an RGB array of shape (H, W, 3).

        Returns:
            For a classifier, the label and its probability. For a detector, a list of `Box`. For a
            segmenter, an array of class IDs in the shape of the image.

        Raises:
            ValueError: If an array has an unsupported shape or data type, or if an image of more
                than 8 bits is blank in the model's intensity range.
        """
        decoded = self._decode(image, self.preprocessor.longer_side)
        if isinstance(decoded, np.ndarray):
            self._validate_intensities(decoded)
        batch = to_session_input(self.session, self.preprocessor.resize(decoded)[None])
        output = self.session.run(None, {"images": batch})[0][0]
        return self.postprocessor.decode(
            output, lambda: _read_full_size(image, decoded), self.threshold
        )

    def draw(self, image: str | Path | DecodedImage, prediction: Any) -> Image.Image:
        """Return the image at its full size, with the predicted boxes or mask drawn on it."""
        decoded = self._decode(image, MAX_PIXEL_COUNT)
        pixels = self.preprocessor.with_shape(get_image_shape(decoded)).resize(decoded)
        return self.postprocessor.draw(Image.fromarray(pixels), prediction)

    def _decode(self, image: str | Path | DecodedImage, min_side: int) -> DecodedImage:
        """Convert any supported input to an upright image."""
        if isinstance(image, Image.Image):
            return convert_to_upright(image)
        if not isinstance(image, np.ndarray):
            return read_image(os.fspath(image), min_side)
        if image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2 or not image.size:
            raise ValueError(
                f"an array must have the shape (height, width, channels), not {image.shape}"
            )
        values = image[..., 0] if image.shape[2:] == (1,) else image
        if values.dtype == np.uint8:
            return convert_to_upright(Image.fromarray(values))
        if self.preprocessor.intensity_range == FULL_INTENSITY_RANGE and values.dtype != np.uint16:
            raise ValueError(f"this model takes arrays of uint8 or uint16, not {values.dtype}")
        return values

    def _validate_intensities(self, values: NDArray[Any]) -> None:
        """Reject an image that scaling to 8 bits would make all white or nearly black."""
        black, white = self.preprocessor.intensity_range
        blank_limit = black + (white - black) * BLANK_INTENSITY_FRACTION
        if not (np.nanmin(values) < white and np.nanmax(values) > blank_limit):
            raise ValueError(
                f"the image is blank in this model's intensity range, {black:g} to {white:g}"
            )


def _create_session(
    model_path: Path, *, provider: str, provider_options: dict[str, str], threads: int
) -> Any:
    """Create an ONNX Runtime session, on the CPU if `provider` is not available."""
    # ONNX Runtime reads this variable when it is imported.
    disable_telemetry = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") != "0"
    import onnxruntime

    # The calling program may have imported ONNX Runtime before the variable was set.
    if disable_telemetry:
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if provider not in onnxruntime.get_available_providers():
        print(f"This onnxruntime has no {provider}, so the CPU is used.", file=sys.stderr)
        provider = CPU_PROVIDER
        provider_options = {}
    return onnxruntime.InferenceSession(
        model_path.read_bytes(), options, providers=[provider], provider_options=[provider_options]
    )


def _read_full_size(source: str | Path | DecodedImage, decoded: DecodedImage) -> ImageSize:
    """Return the upright width and height. A JPEG file may have been decoded at a reduced scale."""
    if isinstance(source, (str, os.PathLike)):
        with open_image(os.fspath(source)) as image:
            if image.format in JPEG_FORMATS:
                if image.getexif().get(EXIF_ORIENTATION_TAG) in TRANSPOSING_ORIENTATIONS:
                    return image.height, image.width
                return image.size
    height, width = get_image_shape(decoded)
    return width, height
