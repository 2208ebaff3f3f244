"""Paired comparison of two models on the same images."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from scipy.special import bdtr

from optuna_probenas.data.samples import Sample
from optuna_probenas.data.splits import Splits
from optuna_probenas.evaluation.bundle_model import BundleModel
from optuna_probenas.schemas.images import ImagePrediction
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.storage.previous_model import PreviousModel
from optuna_probenas.tasks.descriptor import TaskDescriptor
from optuna_probenas.tasks.labels import map_class_ids
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

SIGNIFICANCE_LEVEL = 0.05


def compare_predictions(
    first: Sequence[ImagePrediction],
    second: Sequence[ImagePrediction],
    *,
    samples: Sequence[Sample],
    descriptor: TaskDescriptor,
    names: tuple[str, str] = ("first", "second"),
) -> str:
    """Compare two models with a two-sided sign test, and describe the result.

    Near-duplicates are not independent, so each cluster of them counts as one observation.

    Args:
        first: The first model's prediction for each of `samples`.
        second: The second model's prediction for each of `samples`.
        samples: The test samples.
        descriptor: The task's descriptor, which scores a prediction.
        names: What the text calls the two models.
    """
    first_wins = Counter[int]()
    second_wins = Counter[int]()
    for sample, first_prediction, second_prediction in zip(samples, first, second, strict=True):
        first_score = descriptor.score_prediction(first_prediction)
        second_score = descriptor.score_prediction(second_prediction)
        if first_score > second_score:
            first_wins[sample.cluster_id] += 1
        elif second_score > first_score:
            second_wins[sample.cluster_id] += 1

    # Subtracting counters keeps only the clusters with a positive difference.
    first_cluster_count = len(first_wins - second_wins)
    second_cluster_count = len(second_wins - first_wins)
    conclusion = "The difference is not statistically significant."
    if _compute_sign_test_p_value(first_cluster_count, second_cluster_count) < SIGNIFICANCE_LEVEL:
        better_name = names[0] if first_cluster_count > second_cluster_count else names[1]
        conclusion = f"The {better_name} is significantly more accurate."
    wins = descriptor.describe_wins(names, (first_wins.total(), second_wins.total()))
    return f"{wins} {conclusion}"


def compare_with_previous_model(
    bundle: Path,
    previous_model: PreviousModel,
    splits: Splits,
    *,
    progress: ProgressCallback = ignore_progress,
) -> str:
    """Compare a new bundle with the previous model, on the test images of their common classes."""
    previous_metadata = previous_model.metadata
    labels = [label for label in splits.labels if label in previous_metadata.labels]
    class_ids = map_class_ids(splits.labels, labels)
    samples = [sample.remap_classes(class_ids) for sample in splits.test]
    samples = [sample for sample in samples if sample.target.stratum >= 0]
    if not samples or not labels:
        return "The previous model has none of the classes in the test set."

    new = BundleModel(bundle, require_model_metadata(bundle)).evaluate(
        samples, labels, progress=progress
    )
    previous = BundleModel(previous_model.directory, previous_metadata).evaluate(
        samples, labels, progress=progress
    )
    descriptor = get_task_descriptor(new.task)
    metric = descriptor.primary_metric
    sentences = [
        f"On the {len(samples):,} test images of classes that both models have, the new model"
        f" reaches {new.metrics[metric]:.1%} and the previous one {previous.metrics[metric]:.1%}."
    ]
    if previous_metadata.latency_ms:
        sentences.append(f"The previous model's latency was {previous_metadata.latency_ms:.3f} ms.")
    sentences.append(
        compare_predictions(
            new.answers,
            previous.answers,
            samples=samples,
            descriptor=descriptor,
            names=("new model", "previous model"),
        )
    )
    return " ".join(sentences)


def _compute_sign_test_p_value(first_count: int, second_count: int) -> float:
    total_count = first_count + second_count
    if total_count == 0:
        return 1.0
    return 2 * bdtr(min(first_count, second_count), total_count, 0.5)
