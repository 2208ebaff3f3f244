"""Lazy references to images, and the hashes that identify images across runs."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from optuna_probenas.exceptions import InfrastructureError, format_error
from optuna_probenas.runtime.images import DECODE_ERRORS, DecodedImage, read_image
from optuna_probenas.utils.hashing import hash_bytes

LOSSLESS_FILE_SIGNATURES = (b"\x89PNG", b"BM", b"II*", b"MM\0*", b"GIF8", b"P5", b"P6")

type FileVersion = tuple[int, ...]


class ImageRef(Protocol):
    """A hashable reference to an image that is decoded on demand."""

    @property
    def name(self) -> str:
        """The path of the file, or another name for use in messages."""

    def __hash__(self) -> int: ...

    def read(self, min_side: int) -> DecodedImage:
        """Decode the image, with enough detail for resizing to a square of side `min_side`."""

    def compute_hash(self, decoded: DecodedImage) -> str:
        """Return a hash that is independent of the location, the decoder and `min_side`.

        Args:
            decoded: A result of `read`.
        """

    def get_file_size(self) -> int:
        """Return the size in bytes, or 0 without a file. It rules out a match without decoding."""


@dataclass(frozen=True)
class ImageFile:
    """An `ImageRef` to the file at the path `name`."""

    name: str

    def read(self, min_side: int) -> DecodedImage:
        """Decode the file."""
        return read_image(self.name, min_side)

    def compute_hash(self, decoded: DecodedImage) -> str:
        """Hash the pixels of a lossless file, and otherwise its bytes, as lossy decoders differ."""
        with open(self.name, "rb", buffering=0) as file:  # Faster than `Path.read_bytes`.
            content = file.read()
        if content.startswith(LOSSLESS_FILE_SIGNATURES):
            return hash_pixels(decoded)
        return hash_bytes(content)

    def get_file_size(self) -> int:
        """Return the size in bytes, or 0 if the file does not exist."""
        return os.path.getsize(self.name) if os.path.exists(self.name) else 0


def get_file_version(image: ImageRef) -> FileVersion | None:
    """Return a value that changes whenever the file does, or None if there is no such file."""
    if not isinstance(image, ImageFile):
        return None
    try:
        status = os.stat(image.name)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def reread_image(
    image: ImageRef, min_side: int, *, image_hash: str, file_version: FileVersion | None = None
) -> DecodedImage:
    """Decode an image that was already read, and whose split or target depends on its content.

    Args:
        image: The image.
        min_side: See `ImageRef.read`.
        image_hash: The result of `ImageRef.compute_hash` when it was first read.
        file_version: The result of `get_file_version` at that time. If it is unchanged, the image
            is not hashed.

    Raises:
        InfrastructureError: If the image has since been deleted, damaged or replaced.
    """
    try:
        decoded = image.read(min_side)
        # A PyTorch dataset may apply random transforms, so only files are compared.
        if not isinstance(image, ImageFile):
            return decoded
        has_same_version = file_version is not None and get_file_version(image) == file_version
        if has_same_version or image.compute_hash(decoded) == image_hash:
            return decoded
        cause = "was replaced"
    except FileNotFoundError:
        cause = "was deleted or moved"
    except DECODE_ERRORS as error:
        cause = f"became unreadable ({format_error(error)})"
    raise InfrastructureError(
        f"The image {image.name!r} {cause} after the dataset was read. Finished work is saved."
        " Restore the image, then run the same command to resume."
    )


def hash_pixels(image: DecodedImage) -> str:
    """Hash the shape and the values of an image. Values of over 8 bits are hashed as float32."""
    values = np.asarray(image)
    if values.dtype != np.uint8:
        values = values.astype("<f4")
    return hash_bytes(repr(values.shape).encode() + values.tobytes())
