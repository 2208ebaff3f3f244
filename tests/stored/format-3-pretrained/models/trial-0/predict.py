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
import sys
from typing import Any, NamedTuple, Tuple, Union  # noqa: UP035

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Shape = Tuple[int, int]  # noqa: UP006
"""Height and width."""

Levels = Tuple[float, float]  # noqa: UP006
"""The values that are black and white in pictures of more than eight bits."""

Picture = Union[Image.Image, "NDArray[Any]"]  # noqa: UP007
"""An upright RGB image or, with more than eight bits, (H, W) or (H, W, 3) values."""

WHOLE, CENTRE = "stretch", "centre"
FULL_RANGE = (0.0, 65536.0)
MAX_PIXELS = 80_000_000
PIXEL_MEAN, PIXEL_SPREAD = 0.45, 0.25
UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    EOFError,
    Image.DecompressionBombError,
)
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def read_photo(path: str, side: int) -> Picture:
    """A large JPEG comes back smaller, but at least twice `side`."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    with Image.open(path) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise OSError(f"it has more than {MAX_PIXELS:,} pixels")
        if opened.format in ("JPEG", "MPO"):  # HEIC would answer with its thumbnail.
            opened.draft("RGB", (2 * side, 2 * side))
        low_tiles, picture = _tiles_of_low_bytes(opened), upright(opened)
        if not low_tiles or (
            opened.mode == "RGBA" and opened.getchannel("A").getextrema()[0] != 255
        ):
            return picture
    with Image.open(path) as again:
        again.tile = low_tiles
        low = np.asarray(ImageOps.exif_transpose(again))[..., :3]
    return np.asarray(picture).astype(np.uint16) << 8 | low


def upright(opened: Image.Image) -> Picture:
    image = ImageOps.exif_transpose(opened)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these.
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _tiles_of_low_bytes(opened: Any) -> list[Any]:
    """Of 16-bit colour Pillow keeps the high bytes. Told the other byte order, it keeps the low."""
    tiles = []
    for tile in opened.tile if opened.format in ("PNG", "TIFF") else ():
        raw, *rest = (tile[3],) if isinstance(tile[3], str) else tile[3]
        mode, _, order = raw.partition(";")
        if mode in ("RGB", "RGBA", "RGBX") and order in OTHER_BYTE:
            fields = (*tile[:3], (f"{mode};{OTHER_BYTE[order]}", *rest))
            tiles.append(getattr(tile, "_make", tuple)(fields))
    return tiles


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
    levels: Levels = FULL_RANGE

    @property
    def longer_side(self) -> int:
        return max(self.height, self.width)

    def pixels(self, picture: Picture) -> NDArray[np.uint8]:
        if isinstance(picture, np.ndarray):
            black, white = self.levels
            scaled = np.nan_to_num((picture.astype(np.float32) - black) * (256 / (white - black)))
            picture = Image.fromarray(scaled.clip(0, 255).astype(np.uint8)).convert("RGB")
        resize: Any = Image.Image.resize if self.fit == WHOLE else ImageOps.fit
        return np.array(resize(picture, (self.width, self.height), Image.Resampling.BICUBIC))

    def describe(self) -> dict[str, Any]:
        part = "the whole photo" if self.fit == WHOLE else "its centre"
        return {
            "steps": "upright by EXIF; above 8 bits, levels to 0 and 256; RGB on white;"
            f" bicubic resize of {part} to input_shape; (x / 255 - mean) / std",
            "fit": self.fit,
            "levels": list(self.levels),
            "mean": PIXEL_MEAN,
            "std": PIXEL_SPREAD,
            "layout": "NCHW",
        }


BUNDLE_FORMAT = 2


class Predictor:
    """Call it with a photo's path, to get the label and its probability."""

    def __init__(self, folder: str | Path | None = None) -> None:
        quiet = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") != "0"
        import onnxruntime

        if quiet:  # The program may have started it already.
            onnxruntime.disable_telemetry_events()
        folder = Path(folder or Path(__file__).resolve().parent)
        card = json.loads((folder / "model.json").read_bytes())
        if card["format"] != BUNDLE_FORMAT:
            raise ValueError("model.json has another format. Use the predict.py that came with it")
        self.labels, (height, width) = card["labels"], card["input_shape"]
        steps = card["preprocessing"]
        self.input = ModelInput(height, width, steps["fit"], tuple(steps["levels"]))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = card["target"]["threads"]
        wanted = (card["target"]["provider"], "CPUExecutionProvider")
        provider = next(name for name in wanted if name in onnxruntime.get_available_providers())
        if provider != wanted[0]:
            print(f"This onnxruntime has no {wanted[0]}, so the CPU is used.", file=sys.stderr)
        model = (folder / "model.onnx").read_bytes()
        self.session = onnxruntime.InferenceSession(model, options, providers=[provider])

    def __call__(self, path: str) -> tuple[str, float]:
        picture, (black, white) = read_photo(path, self.input.longer_side), self.input.levels
        if isinstance(picture, np.ndarray) and not (
            np.nanmin(picture) < white and np.nanmax(picture) > black + (white - black) / 64
        ):
            raise ValueError(f"it is blank on this model's scale, from {black:g} to {white:g}")
        image = as_batch(self.input.pixels(picture)[None])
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
