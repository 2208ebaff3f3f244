"""Preview images that show how the annotations of a dataset were read."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import ExifTags, Image, ImageDraw, ImageFont

from optuna_probenas.data.resized_images import read_scaled_image
from optuna_probenas.data.samples import Sample
from optuna_probenas.data.splits import Splits
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.pipeline.dataset_inspection import get_labeled_splits, get_relative_path
from optuna_probenas.runtime.drawing import get_class_color
from optuna_probenas.runtime.images import DECODE_ERRORS
from optuna_probenas.tasks.presenter import TargetPresenter
from optuna_probenas.utils.files import PRODUCER, write_atomically
from optuna_probenas.utils.progress import ProgressCallback, track_progress

MAX_PREVIEW_COUNT = 100
PREVIEW_SIDE_PIXELS = 800
FONT_SIZE_PIXELS = 18
LINE_HEIGHT_PIXELS = 26
MARGIN_PIXELS = 8
JPEG_QUALITY = 90
# File systems allow 255 bytes per name, and a character takes up to four.
MAX_STEM_LENGTH = 48
# The EXIF software tag. It differs from that of predict.py, whose images must not be replaced.
SOFTWARE_NAME = f"{PRODUCER} inspect"


class _SplitSample(NamedTuple):
    split: str
    sample: Sample


def validate_preview_directory(directory: Path, dataset_root: Path | None) -> None:
    """Check that previews can be written to `directory` without changing the dataset.

    Raises:
        ProbeNASError: If `directory` is a file, or is inside `dataset_root`.
    """
    if directory.exists() and not directory.is_dir():
        raise ProbeNASError(f"The preview directory {str(directory)!r} is a file.")
    if dataset_root is not None and directory.resolve().is_relative_to(dataset_root.resolve()):
        raise ProbeNASError(
            f"The preview directory {str(directory)!r} must be outside the dataset"
            f" {str(dataset_root)!r}, because the previews would be read as its images."
        )


def write_previews(
    splits: Splits,
    presenter: TargetPresenter,
    directory: Path,
    *,
    dataset_root: Path | None,
    progress: ProgressCallback,
) -> list[Path]:
    """Draw up to `MAX_PREVIEW_COUNT` images with their targets, and return the written paths.

    Args:
        splits: The samples to select from.
        presenter: Draws the targets.
        directory: Receives STEM.jpg for each image, or STEM-2.jpg and so on if that name is taken.
        dataset_root: The directory that the captions' paths are relative to, if there is one.
        progress: Receives one step per preview.
    """
    selected = _select_samples(splits)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE_NAME
    paths: list[Path] = []
    for split, sample in track_progress(
        selected, progress, stage="Drawing previews", total=len(selected), unit="image"
    ):
        name = get_relative_path(sample.image.name, dataset_root)
        image = read_scaled_image(sample, PREVIEW_SIDE_PIXELS, splits.intensity_range)
        drawn = presenter.draw_target(image, sample.target, splits.labels)
        class_ids = sorted(set(sample.target.get_class_ids()))
        preview = _add_legend(drawn, f"{split}: {name}", class_ids=class_ids, labels=splits.labels)
        buffer = io.BytesIO()
        preview.save(buffer, "JPEG", exif=exif, quality=JPEG_QUALITY, subsampling="4:4:4")
        paths.append(_find_free_path(directory, PurePosixPath(name).stem, paths))
        write_atomically(paths[-1], buffer.getvalue())
    return paths


def _select_samples(splits: Splits) -> list[_SplitSample]:
    """Select samples of every class first, and then equally many of each class in each split."""
    class_counts: Counter[int | None] = Counter()
    split_class_counts: Counter[tuple[str, int | None]] = Counter()
    ranks = []
    entries = []
    for split, samples in get_labeled_splits(splits).items():
        for sample in samples:
            # None stands for the images without objects.
            class_ids: list[int | None] = [*set(sample.target.get_class_ids())] or [None]
            has_new_class = any(class_id not in class_counts for class_id in class_ids)
            keys = [(split, class_id) for class_id in class_ids]
            ranks.append((not has_new_class, min(split_class_counts[key] for key in keys)))
            entries.append(_SplitSample(split, sample))
            class_counts.update(class_ids)
            split_class_counts.update(keys)
    indices = sorted(range(len(entries)), key=ranks.__getitem__)[:MAX_PREVIEW_COUNT]
    return sorted((entries[index] for index in indices), key=lambda entry: entry.sample.image.name)


def _add_legend(
    image: Image.Image, title: str, *, class_ids: Sequence[int], labels: Sequence[str]
) -> Image.Image:
    """Return `image` above `title` and the color, index and name of each of `class_ids`."""
    font = ImageFont.load_default(FONT_SIZE_PIXELS)
    # Each class takes at most one line.
    max_height = image.height + (len(class_ids) + 1) * LINE_HEIGHT_PIXELS + 2 * MARGIN_PIXELS
    canvas = Image.new("RGB", (PREVIEW_SIDE_PIXELS, max_height), "white")
    canvas.paste(image)
    draw = ImageDraw.Draw(canvas)
    top = image.height + MARGIN_PIXELS
    draw.text((MARGIN_PIXELS, top), _escape_text(title), "black", font)
    left = PREVIEW_SIDE_PIXELS
    for class_id in class_ids:
        text = f"{class_id}: {_escape_text(labels[class_id])}"
        entry_width = LINE_HEIGHT_PIXELS + round(font.getlength(text))
        if left + entry_width > PREVIEW_SIDE_PIXELS:
            left = MARGIN_PIXELS
            top += LINE_HEIGHT_PIXELS
        swatch = (left, top, left + FONT_SIZE_PIXELS, top + FONT_SIZE_PIXELS)
        draw.rectangle(swatch, get_class_color(class_id))
        draw.text((left + LINE_HEIGHT_PIXELS, top), text, "black", font)
        left += entry_width + LINE_HEIGHT_PIXELS
    return canvas.crop((0, 0, PREVIEW_SIDE_PIXELS, top + LINE_HEIGHT_PIXELS))


def _escape_text(text: str) -> str:
    """Escape the characters that are not ASCII, which Pillow's built-in font lacks."""
    return ascii(text)[1:-1]


def _find_free_path(directory: Path, stem: str, written_paths: Sequence[Path]) -> Path:
    """Return the first numbered path that is unused, or holds a preview from a previous call."""
    # Names that differ only in case are one file on macOS and Windows.
    written_names = {path.name.casefold() for path in written_paths}
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (directory / f"{stem[:MAX_STEM_LENGTH]}{suffix}.jpg" for suffix in suffixes)
    return next(
        path for path in paths if path.name.casefold() not in written_names and _is_writable(path)
    )


def _is_writable(path: Path) -> bool:
    """Return whether `path` does not exist, or is a preview."""
    if path.is_symlink():
        return False
    try:
        with Image.open(path) as image:
            return image.getexif().get(ExifTags.Base.Software) == SOFTWARE_NAME
    except DECODE_ERRORS:
        return not path.exists()
