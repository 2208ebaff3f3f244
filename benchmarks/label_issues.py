"""Inject uniform label noise, and measure the recall and precision of label issue detection."""

import argparse
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.output import print_table
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.search_subset import (
    SubsetSize,
    draw_search_subset,
    open_dataset_for_search,
)
from optuna_probenas.data.source import open_dataset
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.pipeline.context import open_pipeline_context
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec, create_training_spec
from optuna_probenas.pipeline.teacher_embeddings import prepare_teacher_embeddings
from optuna_probenas.tasks.classification.label_issues import suggest_labels
from optuna_probenas.training.teacher import resolve_teacher
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER

NOISE_RATE = 0.03
REPEAT_COUNT = 20
# The subset is drawn only for its aspect ratio, so its images can be small.
SUBSET_SIZE = SubsetSize(32)


def evaluate_dataset(data: Path, cache_directory: Path) -> list[str]:
    """Return a table row with the flagged fraction without noise, the recall and the precision."""
    spec = create_training_spec(
        open_dataset(data),
        UsedImageHashes(),
        options=TrainingOptions(n_finalists=1, device="cpu"),
        sources=PretrainedSources(base_models={}, teacher=resolve_teacher(DEFAULT_TEACHER)),
    )
    embeddings = _prepare_embeddings(data, spec, cache_directory)
    labels = torch.tensor([sample.target.stratum for sample in spec.training_samples])
    class_count = len(spec.splits.labels)

    generator = torch.Generator().manual_seed(0)
    true_positive_count = 0
    corrupted_count = 0
    flagged_count = 0
    for _ in range(REPEAT_COUNT):
        is_corrupted = torch.rand(len(labels), generator=generator) < NOISE_RATE
        offsets = torch.randint(1, class_count, labels.shape, generator=generator)
        noisy_labels = torch.where(is_corrupted, (labels + offsets) % class_count, labels)
        flagged_indices = [issue.image_index for issue in suggest_labels(embeddings, noisy_labels)]
        true_positive_count += int(is_corrupted[flagged_indices].sum())
        corrupted_count += int(is_corrupted.sum())
        flagged_count += len(flagged_indices)

    flagged_fraction = len(suggest_labels(embeddings, labels)) / len(labels)
    recall = true_positive_count / corrupted_count
    precision = true_positive_count / flagged_count
    return [data.name, f"{flagged_fraction:.1%}", f"{recall:.1%}", f"{precision:.1%}"]


def _prepare_embeddings(data: Path, spec: TrainingSpec, cache_directory: Path) -> Tensor:
    """Compute the teacher embeddings of the training set, or read them from the cache."""
    subset = draw_search_subset(open_dataset_for_search(data, seed=0), SUBSET_SIZE, seed=0)
    cache_directory.mkdir(parents=True, exist_ok=True)
    with (
        WorkerPool(1) as pool,
        open_pipeline_context(
            spec, cache_directory, pool=pool, aspect_ratio=subset.aspect_ratio
        ) as context,
    ):
        embeddings = prepare_teacher_embeddings(spec, context)
    assert embeddings is not None
    return embeddings


def main() -> None:
    """Print one row for each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="classification dataset")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/label_issues"),
        help="cache directory of the teacher embeddings (default: %(default)s)",
    )
    arguments = parser.parse_args()
    header = ["Dataset", "Flagged without noise", "Recall", "Precision"]
    rows = (evaluate_dataset(data, arguments.out) for data in arguments.data)
    print_table("Label issues", header, rows)


if __name__ == "__main__":
    main()
