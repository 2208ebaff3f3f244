"""The logic of `evaluate`: test one or two bundles on images that they have not seen."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.data.source import DataSource, open_dataset
from optuna_probenas.evaluation.bundle_model import BundleModel
from optuna_probenas.evaluation.comparison import compare_predictions
from optuna_probenas.evaluation.result import Evaluation
from optuna_probenas.evaluation.thumbnails import render_thumbnails
from optuna_probenas.evaluation.unseen_samples import select_unseen_samples
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.images import ImageManifest
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import read_image_manifest
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.registry import restore_bundle_task
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationOutput:
    """An evaluation, with what a report of it needs.

    Attributes:
        evaluation: The metrics and predictions.
        dataset_name: The path of the dataset as it was given, or its name if it is in memory.
        thumbnails: JPEG files of the worst predictions, by image hash.
    """

    evaluation: Evaluation
    dataset_name: str
    thumbnails: dict[str, bytes]


def evaluate_bundles(
    bundle: Path,
    data: DataSource,
    *,
    against: Path | None = None,
    with_thumbnails: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> EvaluationOutput:
    """Evaluate a bundle on all splits of a dataset, without the images that it has seen.

    Args:
        bundle: The bundle's directory.
        data: A labeled dataset. It need not contain every class.
        against: A second bundle, to evaluate on the same images and compare with the first.
        with_thumbnails: Whether to render thumbnails of the first bundle's worst predictions.
        progress: Receives progress events.

    Raises:
        ProbeNASError: If the bundles are for different tasks, or no image can be evaluated.
    """
    bundles = [bundle] if against is None else [bundle, against]
    metadata = {directory: require_model_metadata(directory) for directory in bundles}
    task = _restore_common_task(list(metadata.values()))
    dataset = open_dataset(data, task=task.name)
    images, labels = task.read_evaluation_samples(
        dataset, [model.labels for model in metadata.values()], progress=progress
    )
    if not images:
        raise ProbeNASError(f"{dataset.name!r} has no readable image of a class of the model.")
    samples = select_unseen_samples(
        images, _read_manifests(metadata), dataset_name=dataset.name, progress=progress
    )

    evaluation = BundleModel(bundle, metadata[bundle]).evaluate(samples, labels, progress=progress)
    if against is not None:
        other = BundleModel(against, metadata[against]).evaluate(samples, labels, progress=progress)
        comparison = compare_predictions(
            evaluation.answers, other.answers, samples=samples, descriptor=task.descriptor
        )
        evaluation = dataclasses.replace(evaluation, other=other, comparison=comparison)
    thumbnails = {}
    if with_thumbnails:
        worst_predictions = task.descriptor.select_worst_predictions(evaluation.answers)
        image_hashes = {prediction.image_hash for prediction in worst_predictions}
        thumbnails = render_thumbnails(bundle, samples, image_hashes)
    dataset_name = os.fspath(data) if isinstance(data, str | os.PathLike) else dataset.name
    return EvaluationOutput(evaluation=evaluation, dataset_name=dataset_name, thumbnails=thumbnails)


def _restore_common_task(models: Sequence[ModelMetadata]) -> Task:
    """Restore the task of the first model, and check that the last one has the same."""
    first = models[0]
    if models[-1].task != first.task:
        raise ProbeNASError(
            f"The two bundles are for different tasks, {first.task!r} and {models[-1].task!r}, so"
            " they cannot be compared."
        )
    return restore_bundle_task(first.task, num_classes=len(first.labels), fields=first.extras)


def _read_manifests(bundles: Iterable[Path]) -> list[ImageManifest]:
    """Read the image manifest of each bundle that has one."""
    manifests = []
    for bundle in bundles:
        manifest = read_image_manifest(bundle)
        if manifest is None:
            logger.warning(
                "%s does not list its images, so its training images cannot be excluded.", bundle
            )
        else:
            manifests.append(manifest)
    return manifests
