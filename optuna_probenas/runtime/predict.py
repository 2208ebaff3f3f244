"""Run the model in this directory. Requires onnxruntime, NumPy and Pillow.

From the command line (`--help` lists the options and the printed columns):

    python predict.py IMAGE_OR_DIRECTORY...

From Python:

    from predict import Predictor

    predictor = Predictor()
    prediction = predictor("image.jpg")
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from optuna_probenas.runtime.images import DECODE_ERRORS, IGNORED_NAMES, IMAGE_SUFFIXES
from optuna_probenas.runtime.postprocessing import POSTPROCESSORS
from optuna_probenas.runtime.predictor import Predictor
from optuna_probenas.runtime.provider_options import parse_option_assignments

TASK_SPECIFIC_OPTIONS = ("threshold", "out", "draw")
EXIF_SOFTWARE_TAG = 305
SOFTWARE_NAME = "optuna-probenas"
JPEG_QUALITY = 90


class ResultWriter:
    """Saves result images under the stems of their source images.

    It overwrites only files that this script wrote in a previous run, which it recognizes by their
    EXIF software tag.
    """

    def __init__(self) -> None:
        self._source_by_output: dict[Path, str] = {}

    def write(self, image: Image.Image, source_path: str, directory: str, suffix: str) -> None:
        """Save `image` as DIRECTORY/STEM.SUFFIX.

        Raises:
            OSError: If another source image has the same stem, or if the file exists and this
                script did not write it.
        """
        path = Path(directory, Path(source_path).stem + suffix)
        first_source_path = self._source_by_output.setdefault(path, source_path)
        if first_source_path != source_path:
            raise OSError(
                f"{first_source_path!r} has the same name. Run once per input directory, with"
                " different output directories"
            )
        if path.exists():
            with Image.open(path) as existing:
                software = existing.getexif().get(EXIF_SOFTWARE_TAG)
            if software != SOFTWARE_NAME or path.samefile(source_path):
                raise OSError(
                    f"refusing to overwrite {str(path)!r}, which is an input or was not written by"
                    " predict.py"
                )
        exif = Image.Exif()
        exif[EXIF_SOFTWARE_TAG] = SOFTWARE_NAME
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, exif=exif, quality=JPEG_QUALITY)


def find_images(path: str) -> list[str]:
    """List the images below a directory, except hidden ones.

    Returns:
        The image paths, or `[path]` if `path` is a file or contains no images.
    """
    image_paths = []
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and name not in IGNORED_NAMES
        )
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith(IMAGE_SUFFIXES):
                image_paths.append(os.path.join(directory, name))
    return image_paths or [path]


def _escape_control_characters(text: str) -> str:
    """Escape tabs, line breaks and terminal codes, which would break the output format."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _print_row(columns: list[str]) -> None:
    """Print tab-separated columns. File names that are not valid UTF-8 keep their bytes."""
    line = "\t".join(map(_escape_control_characters, columns)) + "\n"
    sys.stdout.buffer.write(line.encode(errors="surrogateescape"))


def _explain_error(path: str, error: Exception) -> str:
    """Return the cause of a failure on `path`, in terms that the user can act on."""
    if os.path.isdir(path):
        return "the directory contains no images"
    if isinstance(error, UnidentifiedImageError) and "pillow_heif" not in sys.modules:
        with open(path, "rb") as file:
            if file.read(8)[4:] == b"ftyp":
                return "HEIC images need a plugin: pip install pillow-heif"
    return str(error)


def _create_parser() -> argparse.ArgumentParser:
    description = "Run the model in this directory. The output has tab-separated columns:\n"
    for task, postprocessor in POSTPROCESSORS.items():
        description += f"\n  {task:<10} {postprocessor.output_format}"
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("images", nargs="+", help="image files, or directories of them")
    parser.add_argument("--threshold", type=float, help="minimum score of a box, from 0 to 1")
    parser.add_argument("--out", metavar="DIR", help="write each mask as DIR/STEM.png")
    parser.add_argument("--draw", metavar="DIR", help="draw each prediction, as DIR/STEM.jpg")
    parser.add_argument(
        "--provider-option",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="add or replace an option of the execution provider",
    )
    return parser


def _validate_options(
    parser: argparse.ArgumentParser, args: argparse.Namespace, predictor: Predictor
) -> None:
    """Exit with a usage error if an option is out of range or does not apply to the task."""
    for name in TASK_SPECIFIC_OPTIONS:
        is_set = getattr(args, name) is not None
        if is_set and name not in predictor.postprocessor.supported_options:
            parser.error(f"--{name} does not apply to this model, whose task is {predictor.task!r}")
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        parser.error(f"--threshold must be from 0 to 1, not {args.threshold}")


def _process_image(
    path: str, predictor: Predictor, writer: ResultWriter, args: argparse.Namespace
) -> bool:
    """Run the model on one image, write and print the results, and return whether it succeeded."""
    try:
        prediction = predictor(path)
    except DECODE_ERRORS as error:
        print(f"Cannot read {path!r}: {_explain_error(path, error)}", file=sys.stderr)
        return False
    try:
        if args.out:
            writer.write(predictor.postprocessor.to_image(prediction), path, args.out, ".png")
        if args.draw:
            writer.write(predictor.draw(path, prediction), path, args.draw, ".jpg")
    except DECODE_ERRORS as error:
        print(f"Cannot write the result for {path!r}: {error}", file=sys.stderr)
        return False
    for columns in predictor.postprocessor.format_rows(prediction):
        _print_row([path, *columns])
    return True


def main() -> int:
    """Run the command line, and return the exit status: 1 if any image failed, else 0."""
    parser = _create_parser()
    args = parser.parse_args()
    try:
        provider_options = parse_option_assignments(args.provider_option)
    except ValueError as error:
        parser.error(f"--provider-option: {error}")
    try:
        predictor = Predictor(provider_options=provider_options)
    except Exception as error:
        sys.exit(f"Cannot load the model: {error}")
    _validate_options(parser, args, predictor)
    if args.threshold is not None:
        predictor.threshold = args.threshold
    # List the inputs first, because the output directories may be below them.
    image_paths = [path for argument in args.images for path in find_images(argument)]
    writer = ResultWriter()
    exit_status = 0
    for path in image_paths:
        if not _process_image(path, predictor, writer, args):
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
