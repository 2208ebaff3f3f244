"""Cost of drawing the search subset from datasets with many or large images."""

import functools
import tempfile
from pathlib import Path

from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import (
    ProcessCost,
    measure_seconds,
    read_peak_memory_gb,
    run_in_new_process,
)
from benchmarks.speed.synthetic import write_noise_images
from optuna_probenas.data.search_subset import (
    SubsetSize,
    draw_search_subset,
    open_dataset_for_search,
)

# The image count and the (width, height) of each dataset.
DATASET_SIZES = ((1_000, (320, 240)), (100_000, (320, 240)), (1_000, (4000, 3000)))
UNIQUE_IMAGE_COUNT = 20
SUBSET_SIZE = SubsetSize(96)


def benchmark_search_subset(config: SpeedConfig) -> None:
    """Open each dataset and draw its search subset, in a new process."""
    rows = (_measure_row(image_count, image_size) for image_count, image_size in DATASET_SIZES)
    print_table("Drawing the search subset", ["Images", "Seconds", "Peak memory (GB)"], rows)


def _measure_row(image_count: int, image_size: tuple[int, int]) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        write_noise_images(
            Path(directory),
            image_count=image_count,
            image_size=image_size,
            unique_count=UNIQUE_IMAGE_COUNT,
        )
        cost = run_in_new_process(functools.partial(_measure_subset_cost, directory))
    width, height = image_size
    return [
        f"{image_count:,} of {width}×{height}",
        f"{cost.seconds:.2f}",
        f"{cost.peak_memory_gb:.2f}",
    ]


def _measure_subset_cost(directory: str) -> ProcessCost:
    seconds = measure_seconds(
        lambda: draw_search_subset(open_dataset_for_search(directory, seed=0), SUBSET_SIZE, seed=0)
    )
    return ProcessCost(seconds=seconds, peak_memory_gb=read_peak_memory_gb())
