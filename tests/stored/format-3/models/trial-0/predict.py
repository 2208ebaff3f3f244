"""Classify photos with the model beside this file.

    python predict.py PHOTO...

prints PATH<TAB>LABEL<TAB>PROBABILITY for each. It needs onnxruntime, NumPy and Pillow.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

import contextlib
from typing import Any, NamedTuple, Tuple  # noqa: UP035

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Shape = Tuple[int, int]  # noqa: UP006
"""Height and width."""

WHOLE, CENTRE = "stretch", "centre"
MAX_PIXELS = 80_000_000
PIXEL_MEAN, PIXEL_SPREAD = 0.45, 0.25
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def read_photo(path: str, side: int) -> Image.Image:
    """An upright RGB image. A large JPEG comes back smaller, but at least twice `side`."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    with Image.open(path) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise OSError(f"it has more than {MAX_PIXELS:,} pixels")
        opened.draft("RGB", (2 * side, 2 * side))
        return upright_rgb(opened)


def upright_rgb(opened: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        raise OSError("its floating-point pixels have no fixed scale")
    if image.mode.startswith("I"):  # 16 bits, which Pillow's own conversion would clip.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def normalised(pixels: Any) -> Any:
    """From an array or a tensor of values from 0 to 1, to what a model takes."""
    return (pixels - PIXEL_MEAN) / PIXEL_SPREAD


def as_batch(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From (N, H, W, 3) bytes to a normalised (N, 3, H, W)."""
    return normalised(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255))


class ModelInput(NamedTuple):
    """How a photo is brought to a model's size: all of it, or the middle part of that shape."""

    height: int
    width: int
    fit: str = WHOLE

    @property
    def longer_side(self) -> int:
        return max(self.height, self.width)

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        resize: Any = Image.Image.resize if self.fit == WHOLE else ImageOps.fit
        return np.array(resize(image, (self.width, self.height), Image.Resampling.BICUBIC))

    def describe(self) -> dict[str, Any]:
        part = "the whole photo" if self.fit == WHOLE else "its centre"
        return {
            "steps": f"upright by EXIF; RGB on white; bicubic resize of {part} to input_shape;"
            " (x / 255 - mean) / std",
            "fit": self.fit,
            "mean": PIXEL_MEAN,
            "std": PIXEL_SPREAD,
            "layout": "NCHW",
        }


BUNDLE_FORMAT = 2


class Predictor:
    """Call it with a photo's path, to get the label and its probability."""

    def __init__(self, folder: str | Path | None = None) -> None:
        import onnxruntime

        folder = Path(folder or Path(__file__).resolve().parent)
        card = json.loads((folder / "model.json").read_bytes())
        if card["format"] != BUNDLE_FORMAT:
            raise ValueError("model.json has another format. Use the predict.py that came with it")
        self.labels, (height, width) = card["labels"], card["input_shape"]
        self.input = ModelInput(height, width, card["preprocessing"]["fit"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = card["target"]["threads"]
        wanted = (card["target"]["provider"], "CPUExecutionProvider")
        provider = next(name for name in wanted if name in onnxruntime.get_available_providers())
        model = (folder / "model.onnx").read_bytes()
        self.session = onnxruntime.InferenceSession(model, options, providers=[provider])

    def __call__(self, path: str) -> tuple[str, float]:
        image = as_batch(self.input.pixels(read_photo(path, self.input.longer_side))[None])
        logits = self.session.run(None, {"images": image})[0][0]
        return self.labels[logits.argmax()], float(1 / np.exp(logits - logits.max()).sum())


def one_cell(text: str) -> str:
    """Tabs, line breaks and terminal codes in a name must not break the line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def why_unreadable(path: str, error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError) and "pillow_heif" not in sys.modules:
        with open(path, "rb") as file:
            if file.read(8)[4:] == b"ftyp":
                return "HEIC photos need a plugin: pip install pillow-heif"
    return str(error)


def main() -> int:
    parser = argparse.ArgumentParser(description="Print each photo's label and its probability.")
    parser.add_argument("photos", nargs="+")
    paths, status = parser.parse_args().photos, 0
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        predict = Predictor()
    except Exception as error:
        sys.exit(f"Cannot load the model: {error}")
    for path in paths:
        try:
            label, probability = predict(path)
        except UNREADABLE as error:
            print(f"Cannot read {path!r}: {why_unreadable(path, error)}", file=sys.stderr)
            status = 1
        else:
            line = f"{one_cell(path)}\t{one_cell(label)}\t{probability:.4f}\n"
            sys.stdout.buffer.write(line.encode(errors="surrogateescape"))
    return status


if __name__ == "__main__":
    sys.exit(main())
