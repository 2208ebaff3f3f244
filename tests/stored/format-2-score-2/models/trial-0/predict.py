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

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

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


def centre_square(image: Image.Image, side: int) -> NDArray[np.uint8]:
    return np.array(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))


def model_input(square: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From (side, side, 3) to a standardised (1, 3, side, side)."""
    scaled = square.transpose(2, 0, 1)[None].astype(np.float32, order="C") / np.float32(255)
    return ((scaled - PIXEL_MEAN) / PIXEL_SPREAD).astype(np.float32)


BUNDLE_FORMAT = 1


class Predictor:
    """Call it with a photo's path, to get the label and its probability."""

    def __init__(self, folder: Path = Path(__file__).resolve().parent) -> None:  # noqa: B008
        import onnxruntime

        card = json.loads((folder / "model.json").read_bytes())
        if card["format"] > BUNDLE_FORMAT:
            raise ValueError("model.json has a newer format than this predict.py reads")
        self.labels, self.side = card["labels"], card["input_size"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = card["target"]["threads"]
        wanted = (card["target"]["provider"], "CPUExecutionProvider")
        provider = next(name for name in wanted if name in onnxruntime.get_available_providers())
        model = (folder / "model.onnx").read_bytes()
        self.session = onnxruntime.InferenceSession(model, options, providers=[provider])

    def __call__(self, path: str) -> tuple[str, float]:
        image = model_input(centre_square(read_photo(path, self.side), self.side))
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
