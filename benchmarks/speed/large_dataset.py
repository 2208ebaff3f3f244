"""Time and memory of reading and splitting a large dataset of small JPEG files."""

import math
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import CLI_COMMAND, measure_command_seconds

IMAGE_COUNTS = (5_000, 20_000, 100_000)
IMAGE_SIZE = (128, 96)
CLASS_COUNT = 10


def benchmark_large_dataset(config: SpeedConfig) -> None:
    """Time `probenas inspect` on crops of the JPEG files below `config.data`."""
    if config.data is None:
        print("Skipped the large dataset: pass --data with a few thousand JPEG files.")
        return
    source_paths = sorted(config.data.rglob("*.jpg"))
    random.Random(config.seed).shuffle(source_paths)
    rows = (_measure_row(source_paths, config.scale_count(count)) for count in IMAGE_COUNTS)
    print_table("Reading and splitting a dataset", ["Images", "Seconds"], rows)


def write_crops(source_paths: Sequence[Path], directory: Path, image_count: int) -> None:
    """Write `image_count` crops that do not overlap, into `CLASS_COUNT` class directories."""
    grid_side = math.ceil(math.sqrt(max(*IMAGE_COUNTS, image_count) / len(source_paths)))
    # Even a scaled-down run needs a source image for every class.
    grid_side = min(grid_side, max(1, math.isqrt(image_count // CLASS_COUNT)))
    width, height = IMAGE_SIZE
    for class_id in range(CLASS_COUNT):
        (directory / f"class_{class_id}").mkdir(parents=True)
    for index in range(image_count):
        source_index, cell_index = divmod(index, grid_side**2)
        if cell_index == 0:
            with Image.open(source_paths[source_index]) as source:
                image = source.convert("RGB").resize((grid_side * width, grid_side * height))
        row, column = divmod(cell_index, grid_side)
        crop = image.crop((column * width, row * height, (column + 1) * width, (row + 1) * height))
        crop.save(directory / f"class_{source_index % CLASS_COUNT}" / f"{index}.jpg")


def _measure_row(source_paths: Sequence[Path], image_count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        write_crops(source_paths, Path(directory), image_count)
        seconds = measure_command_seconds(*CLI_COMMAND, "inspect", "--data", directory)
    return [f"{image_count:,}", f"{seconds:.1f}"]
