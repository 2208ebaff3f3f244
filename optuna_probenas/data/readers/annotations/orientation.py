"""The size and the EXIF orientation of an image, read without decoding it."""

import logging
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags

from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import DECODE_ERRORS, open_image

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ExifOrientation:
    """The transform from a stored image to the upright one: a transposition, then flips.

    Attributes:
        stored_shape: Height and width as stored in the file.
        transpose: Whether the axes are swapped.
        flip_x: Whether the columns are then reversed.
        flip_y: Whether the rows are then reversed.
    """

    stored_shape: Shape
    transpose: bool
    flip_x: bool
    flip_y: bool

    @property
    def upright_shape(self) -> Shape:
        """Height and width of the upright image."""
        return self.stored_shape[::-1] if self.transpose else self.stored_shape

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Transform rows of x and y, which are fractions of the image sides."""
        if self.transpose:
            points = points[:, ::-1]
        return np.where([self.flip_x, self.flip_y], 1 - points, points)

    def transform_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Transform an array of shape (H, W)."""
        if self.transpose:
            pixels = pixels.T
        if self.flip_x:
            pixels = np.fliplr(pixels)
        if self.flip_y:
            pixels = np.flipud(pixels)
        return pixels


def read_orientation(path: str) -> ExifOrientation | None:
    """Read the orientation of an image. If it is unreadable, log that and return None."""
    try:
        with open_image(path) as image:
            # Pillow decodes a whole PNG file in order to find that it has no EXIF data.
            has_no_exif = "exif" not in image.info and (
                image.format == "PNG" or (image.format == "JPEG" and "xmp" not in image.info)
            )
            # Pillow already reports the upright size of a TIFF file.
            if has_no_exif or image.format == "TIFF":
                tag = None
            else:
                tag = image.getexif().get(ExifTags.Base.Orientation)
            return ExifOrientation(
                stored_shape=(image.height, image.width),
                transpose=tag in (5, 6, 7, 8),
                flip_x=tag in (2, 3, 6, 7),
                flip_y=tag in (3, 4, 7, 8),
            )
    except DECODE_ERRORS as error:
        logger.warning("Skipped the unreadable image %r: %s", path, error)
        return None
