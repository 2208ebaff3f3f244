"""Image decoding: EXIF orientation, transparency and more than 8 bits per channel."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Iterator, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from optuna_probenas.runtime.constants import Shape

# An upright RGB image or, above 8 bits per channel, an array of shape (H, W) or (H, W, 3).
DecodedImage = Union[Image.Image, "NDArray[Any]"]
Pixels = NDArray[np.uint8]

MAX_PIXEL_COUNT = 80_000_000
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".mpo",
    ".png",
    ".gif",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
    ".bmp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".pbm",
    ".pnm",
    ".jp2",
    ".j2k",
    ".tga",
)
# Files and directories that operating systems and file servers create.
IGNORED_NAMES = {
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "Thumbs.db",
    "desktop.ini",
}
# The exceptions that Pillow and its plugins raise for a corrupt or unsupported file.
DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    EOFError,
    Image.DecompressionBombError,
)
JPEG_FORMATS = ("JPEG", "MPO")

_OPPOSITE_BYTE_ORDER = {
    "16B": "16L",
    "16L": "16B",
    "16N": "16B" if sys.byteorder == "little" else "16L",
}


@contextlib.contextmanager
def open_image(path: str) -> Iterator[Image.Image]:
    """Open an image file without decoding it. HEIC files need the optional pillow-heif.

    Raises:
        OSError: If the file cannot be opened, or has more than `MAX_PIXEL_COUNT` pixels.
    """
    _register_heif_opener()
    with Image.open(path) as image:
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise OSError(f"the image has more than {MAX_PIXEL_COUNT:,} pixels")
        yield image


def read_image(path: str, min_side: int) -> DecodedImage:
    """Decode an image file.

    Args:
        path: Path of the file.
        min_side: Side length that the caller will resize to. A large JPEG is decoded at a reduced
            scale, but with sides of at least twice this length.
    """
    with open_image(path) as image:
        # For HEIC, `draft` would select the embedded thumbnail.
        if image.format in JPEG_FORMATS:
            image.draft("RGB", (2 * min_side, 2 * min_side))
        low_byte_tiles = _build_low_byte_tiles(image)
        decoded = convert_to_upright(image)
        if not low_byte_tiles or _has_transparent_pixels(image):
            return decoded
    with Image.open(path) as image:
        image.tile = low_byte_tiles
        low_bytes = np.asarray(ImageOps.exif_transpose(image))[..., :3]
    return np.asarray(decoded).astype(np.uint16) << 8 | low_bytes


def convert_to_upright(image: Image.Image) -> DecodedImage:
    """Apply the EXIF orientation, and convert 8-bit images to RGB on a white background."""
    image = ImageOps.exif_transpose(image)
    # Pillow's conversion to RGB would clip the integer and floating-point modes.
    if image.mode[0] in "IF":
        return np.asarray(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def get_image_shape(image: DecodedImage) -> Shape:
    """Return the height and width of a decoded image."""
    if isinstance(image, np.ndarray):
        return image.shape[0], image.shape[1]
    return image.height, image.width


@functools.lru_cache(maxsize=None)
def _register_heif_opener() -> None:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()


def _has_transparent_pixels(image: Image.Image) -> bool:
    return image.mode == "RGBA" and image.getchannel("A").getextrema()[0] != 255


def _build_low_byte_tiles(image: Any) -> list[Any]:
    """Build tile descriptors that decode the low bytes of a 16-bit color image, if it is one.

    Pillow keeps only the high byte of each sample. With the opposite byte order declared, it keeps
    the low byte.
    """
    if image.format not in ("PNG", "TIFF"):
        return []
    tiles = []
    for tile in image.tile:
        raw_mode, *decoder_args = (tile[3],) if isinstance(tile[3], str) else tile[3]
        mode, _, byte_order = raw_mode.partition(";")
        if mode in ("RGB", "RGBA", "RGBX") and byte_order in _OPPOSITE_BYTE_ORDER:
            swapped_mode = f"{mode};{_OPPOSITE_BYTE_ORDER[byte_order]}"
            fields = (*tile[:3], (swapped_mode, *decoder_args))
            # A tile is a named tuple or a plain tuple, depending on the version of Pillow.
            make_tile = getattr(tile, "_make", tuple)
            tiles.append(make_tile(fields))
    return tiles
