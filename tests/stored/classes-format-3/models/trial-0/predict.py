"""Use the model beside this file. It needs onnxruntime, NumPy and Pillow.

    python predict.py PHOTO_OR_FOLDER...

Each line that it prints has these cells, with tabs between them:

    a classifier   PATH LABEL PROBABILITY
    a detector     PATH LABEL SCORE X0 Y0 X1 Y1, for each box
    a segmenter    PATH LABEL SHARE, for each class in the photo; --out DIR writes the masks
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

import contextlib
import sys
from typing import Any, Iterator, NamedTuple, Tuple, Union  # noqa: UP035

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
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    EOFError,
    Image.DecompressionBombError,
)
PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".webp", ".avif", ".heic", ".heif",
    ".hif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga",
)  # fmt: skip
CLUTTER = {
    "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db",
    "desktop.ini",
}  # fmt: skip
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


@contextlib.contextmanager
def open_photo(path: str) -> Iterator[Any]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    with Image.open(path) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise OSError(f"it has more than {MAX_PIXELS:,} pixels")
        yield opened


def read_photo(path: str, side: int) -> Picture:
    """A large JPEG comes back smaller, but at least twice `side`."""
    with open_photo(path) as opened:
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


def as_input_of(session: Any, pixels: NDArray[np.uint8]) -> NDArray[Any]:
    """(N, H, W, 3) bytes, as this ONNX Runtime session takes them."""
    (wanted,) = session.get_inputs()
    takes_bytes = wanted.type == "tensor(uint8)"
    if wanted.shape[3 if takes_bytes else 1] == 1:
        pixels = (pixels @ LUMA).round().astype(np.uint8)[..., None]
    return pixels if takes_bytes else as_batch(pixels)


def is_grey(input_kind: str) -> bool:
    return input_kind.startswith("grey")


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

    def describe(self, input_kind: str = "float32") -> dict[str, Any]:
        takes_bytes = input_kind.endswith("uint8")
        part = "the whole photo" if self.fit == WHOLE else "its centre"
        return {
            "steps": "upright by EXIF; above 8 bits, levels to 0 and 256; RGB on white;"
            f" bicubic resize of {part} to input_shape"
            + ("" if takes_bytes else "; (x / 255 - mean) / std"),
            "fit": self.fit,
            "levels": list(self.levels),
            "mean": PIXEL_MEAN,
            "std": PIXEL_SPREAD,
            "layout": "NHWC" if takes_bytes else "NCHW",
            "channels": 1 if is_grey(input_kind) else 3,
            "type": "uint8" if takes_bytes else "float32",
        }


import colorsys
from typing import Any, Iterable, NamedTuple, Sequence  # noqa: UP035

import numpy as np
from PIL import Image, ImageDraw

TINT, USUAL_SIDE = 0.55, 400


class Box(NamedTuple):
    """The corners are in the upright photo's pixels."""

    label: str
    score: float
    x0: float
    y0: float
    x1: float
    y1: float


def boxes_of(rows: Any, labels: Sequence[str], size: Sequence[int], threshold: float) -> list[Box]:
    """From the graph's output, for a photo of this width and height."""
    return [
        Box(labels[int(number)], score, x0 * size[0], y0 * size[1], x1 * size[0], y1 * size[1])
        for x0, y0, x1, y1, score, number in rows[rows[:, 4] >= max(threshold, 1e-9)].tolist()
    ]


def mask_of(numbers: Any, size: tuple[int, int]) -> Any:
    return np.asarray(Image.fromarray(numbers).resize(size, Image.Resampling.NEAREST))


def colour_of(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    colour = colorsys.hsv_to_rgb((0.6 + 0.618 * number) % 1, 0.9, (1.0, 0.8, 0.9)[number % 3])
    return tuple(round(255 * part) for part in colour)


def with_boxes(photo: Image.Image, boxes: Iterable[Box], labels: Sequence[str]) -> Image.Image:
    drawn, scale = photo.copy(), max(1, max(photo.size) // USUAL_SIDE)
    pen = ImageDraw.Draw(drawn)
    for box in sorted(boxes, key=lambda box: box.score):
        colour = colour_of(labels.index(box.label))
        pen.rectangle(box[2:], outline=colour, width=scale + 1)
        text = f"{ascii(box.label)[1:-1][:30]} {box.score:.2f}"  # The built-in font has no more.
        tag = Image.new("RGB", (int(pen.textlength(text)) + 3, 12), colour)
        ImageDraw.Draw(tag).text(
            (2, 0), text, "white" if np.dot(colour, (3, 6, 1)) < 1400 else "black"
        )
        tag = tag.resize((scale * tag.width, scale * tag.height), Image.Resampling.BICUBIC)
        drawn.paste(
            tag, (int(min(box.x0, drawn.width - tag.width)), int(max(0, box.y0 - tag.height)))
        )
    return drawn


def with_mask(photo: Image.Image, mask: Any) -> Image.Image:
    colours = Image.fromarray(mask)
    colours.putpalette([part for number in range(256) for part in colour_of(number)])
    return Image.blend(photo, colours.convert("RGB"), TINT)



BUNDLE_FORMAT = 2
OPTIONS = {"threshold": ("detect",), "out": ("segment",), "draw": ("detect", "segment")}
ORIENTATION, SOFTWARE, SIGNATURE = 274, 305, "optuna-probenas"  # Two EXIF tags, and our value.


class Predictor:
    """Call it with a path, a Pillow image or an RGB array.

    A classifier gives the label and its probability, a detector a list of `Box`, and a segmenter an
    array of class numbers in the photo's shape.
    """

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
        self.task, self.threshold = card["task"], card.get("threshold", 0.0)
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

    def __call__(self, photo: str | Path | Picture) -> Any:
        picture, (black, white) = self._picture(photo), self.input.levels
        if isinstance(picture, np.ndarray) and not (
            np.nanmin(picture) < white and np.nanmax(picture) > black + (white - black) / 64
        ):
            raise ValueError(f"it is blank on this model's scale, from {black:g} to {white:g}")
        image = as_input_of(self.session, self.input.pixels(picture)[None])
        output = self.session.run(None, {"images": image})[0][0]
        if self.task == "classify":
            return self.labels[output.argmax()], float(1 / np.exp(output - output.max()).sum())
        size = _whole_size(photo, picture)
        if self.task == "detect":
            return boxes_of(output, self.labels, size, self.threshold)
        return mask_of(output, size)

    def draw(self, photo: str | Path | Picture, found: Any) -> Image.Image:
        """The photo, with the boxes or the mask that were found in it."""
        width, height = _size(picture := self._picture(photo, MAX_PIXELS))
        image = Image.fromarray(self.input._replace(height=height, width=width).pixels(picture))
        if self.task == "detect":
            return with_boxes(image, found, self.labels)
        return with_mask(image, found)

    def cells(self, found: Any) -> list[list[str]]:
        """Of each line to print."""
        if self.task == "classify":
            return [[found[0], f"{found[1]:.4f}"]]
        if self.task == "detect":
            return [[b.label, f"{b.score:.4f}", *(f"{x:.1f}" for x in b[2:])] for b in found]
        areas = zip(self.labels, Image.fromarray(found).histogram())
        return [[label, f"{area / found.size:.4f}"] for label, area in areas if area]

    def _picture(self, photo: str | Path | Picture, side: int = 0) -> Picture:
        if isinstance(photo, Image.Image):
            return upright(photo)
        if not isinstance(photo, np.ndarray):
            return read_photo(os.fspath(photo), side or self.input.longer_side)
        if photo.shape[2:] not in ((), (1,), (3,), (4,)) or photo.ndim < 2 or not photo.size:
            raise ValueError(f"an array must be (height, width, colours), not {photo.shape}")
        values = photo[..., 0] if photo.shape[2:] == (1,) else photo
        if values.dtype == np.uint8:
            return upright(Image.fromarray(values))
        if tuple(self.input.levels) == FULL_RANGE and values.dtype != np.uint16:
            raise ValueError(f"this model takes arrays of uint8 or uint16, not {values.dtype}")
        return values


def _size(picture: Picture) -> tuple[int, int]:
    return (picture.shape[1], picture.shape[0]) if isinstance(picture, np.ndarray) else picture.size


def _whole_size(photo: str | Path | Picture, picture: Picture) -> tuple[int, int]:
    """The upright width and height. A JPEG file may have been read smaller."""
    if isinstance(photo, (str, os.PathLike)):
        with open_photo(os.fspath(photo)) as opened:
            if opened.format in ("JPEG", "MPO"):
                is_turned = opened.getexif().get(ORIENTATION) in (5, 6, 7, 8)
                return opened.size[::-1] if is_turned else opened.size
    return _size(picture)


def photos_in(path: str) -> list[str]:
    """All below a folder, but hidden ones. A file, or a folder without any, stands for itself."""
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in CLUTTER)
        photos = (n for n in sorted(names) if n[0] != "." and n.lower().endswith(PHOTO_SUFFIXES))
        found += [os.path.join(folder, name) for name in photos]
    return found or [path]


def one_cell(text: str) -> str:
    """Tabs, line breaks and terminal codes in a name must not break the line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def why_unreadable(path: str, error: Exception) -> str:
    if os.path.isdir(path):
        return "the folder holds no photos"
    if isinstance(error, UnidentifiedImageError) and "pillow_heif" not in sys.modules:
        with open(path, "rb") as file:
            if file.read(8)[4:] == b"ftyp":
                return "HEIC photos need a plugin: pip install pillow-heif"
    return str(error)


class Writer:
    """Writes pictures under their photos' names. It replaces only its own, from earlier calls."""

    def __init__(self) -> None:
        self._sources: dict[Path, str] = {}

    def __call__(self, image: Image.Image, photo: str, folder: str, suffix: str) -> None:
        path = Path(folder, Path(photo).stem + suffix)
        if (other := self._sources.setdefault(path, photo)) != photo:
            raise OSError(f"{other!r} has the same name. Give each folder a call of its own")
        if path.exists():
            with Image.open(path) as earlier:
                if earlier.getexif().get(SOFTWARE) != SIGNATURE or path.samefile(photo):
                    raise OSError(f"{str(path)!r} is not ours to replace")
        (exif := Image.Exif())[SOFTWARE] = SIGNATURE
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, exif=exif, quality=90)


def _options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", nargs="+", help="photos, or folders of them")
    parser.add_argument("--threshold", type=float, help="the least score of a box, from 0 to 1")
    parser.add_argument("--out", metavar="DIR", help="write each mask as DIR/STEM.png")
    parser.add_argument("--draw", metavar="DIR", help="draw on each photo, as DIR/STEM.jpg")
    return parser


def main() -> int:
    given, status, write = (parser := _options()).parse_args(), 0, Writer()
    try:
        predict = Predictor()
    except Exception as error:
        sys.exit(f"Cannot load the model: {error}")
    for name, tasks in OPTIONS.items():
        if vars(given)[name] is not None and predict.task not in tasks:
            parser.error(f"--{name} is not for this model, whose task is to {predict.task}")
    if given.threshold is not None:
        if not 0 <= given.threshold <= 1:
            parser.error("--threshold must be from 0 to 1")
        predict.threshold = given.threshold
    for path in [photo for each in given.photos for photo in photos_in(each)]:
        doing = "read"
        try:
            found, doing = predict(path), "write the result for"
            if given.out:
                write(Image.fromarray(found), path, given.out, ".png")
            if given.draw:
                write(predict.draw(path, found), path, given.draw, ".jpg")
        except UNREADABLE as error:
            print(f"Cannot {doing} {path!r}: {why_unreadable(path, error)}", file=sys.stderr)
            status = 1
            continue
        for cells in predict.cells(found):
            line = "\t".join(map(one_cell, (path, *cells))) + "\n"
            sys.stdout.buffer.write(line.encode(errors="surrogateescape"))
    return status


if __name__ == "__main__":
    sys.exit(main())
