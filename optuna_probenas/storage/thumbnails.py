"""JPEG thumbnails, which let the report show images without access to the dataset.

They are stored outside the bundles, so that a deployed model contains no images.
"""

from pathlib import Path

from optuna_probenas.utils.files import write_atomically

THUMBNAIL_DIRECTORY = ".thumbnails"


def read_thumbnails(models_directory: Path) -> dict[str, bytes]:
    """Read all thumbnails, by the hash of their image."""
    paths = (models_directory / THUMBNAIL_DIRECTORY).glob("*.jpg")
    return {path.stem: path.read_bytes() for path in paths}


def write_thumbnail(models_directory: Path, image_hash: str, jpeg_bytes: bytes) -> None:
    """Write the thumbnail of one image."""
    write_atomically(_get_thumbnail_path(models_directory, image_hash), jpeg_bytes)


def delete_thumbnail(models_directory: Path, image_hash: str) -> None:
    """Delete the thumbnail of one image."""
    _get_thumbnail_path(models_directory, image_hash).unlink()


def _get_thumbnail_path(models_directory: Path, image_hash: str) -> Path:
    return models_directory / THUMBNAIL_DIRECTORY / f"{image_hash}.jpg"
