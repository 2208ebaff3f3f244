"""Thumbnails of the worst predictions and of label issues, for error analysis in reports."""

import io
from collections.abc import Iterable, Set
from pathlib import Path

from optuna_probenas.data.resized_images import read_scaled_image
from optuna_probenas.data.samples import Sample
from optuna_probenas.data.splits import Splits
from optuna_probenas.evaluation.bundle_model import BundleModel
from optuna_probenas.storage.bundles import read_test_predictions
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.storage.label_issues import read_label_issues
from optuna_probenas.storage.thumbnails import delete_thumbnail, read_thumbnails, write_thumbnail
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.tasks.summaries import MAX_GALLERY_SIZE

JPEG_QUALITY = 80


def render_thumbnails(
    bundle: Path, samples: Iterable[Sample], image_hashes: Set[str]
) -> dict[str, bytes]:
    """Render thumbnails, with the target and the bundle's prediction if the task draws them.

    Args:
        bundle: The bundle's directory.
        samples: The samples to choose from.
        image_hashes: Hashes of the images to render.

    Returns:
        JPEG files, by image hash.
    """
    metadata = require_model_metadata(bundle)
    descriptor = get_task_descriptor(metadata.task)
    model = BundleModel(bundle, metadata) if descriptor.draws_predictions else None
    thumbnails = {}
    for sample in samples:
        if sample.image_hash not in image_hashes:
            continue
        image = read_scaled_image(
            sample, descriptor.thumbnail_side, metadata.preprocessing.intensity_range
        )
        if model is not None:
            (output,) = model.compute_outputs([sample])
            image = model.task.draw_prediction(
                image,
                output.numpy(),
                target=sample.target,
                labels=metadata.labels,
                fields=metadata.extras,
            )
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=JPEG_QUALITY)
        thumbnails[sample.image_hash] = buffer.getvalue()
    return thumbnails


def update_stored_thumbnails(models_directory: Path, bundle: Path, splits: Splits) -> None:
    """Store exactly the thumbnails that the report shows, because it has no access to the dataset.

    They are stored outside the bundle, which is deployed.

    Args:
        models_directory: The directory that holds the thumbnails and the label issues.
        bundle: The recommended bundle.
        splits: The splits that it was trained and tested on.
    """
    descriptor = get_task_descriptor(require_model_metadata(bundle).task)
    predictions = [
        *descriptor.select_worst_predictions(read_test_predictions(bundle)),
        *read_label_issues(models_directory).issues[:MAX_GALLERY_SIZE],
    ]
    required_hashes = {prediction.image_hash for prediction in predictions}
    stored_hashes = set(read_thumbnails(models_directory))
    # A thumbnail with a drawn prediction is valid for only one model.
    valid_hashes = set() if descriptor.draws_predictions else stored_hashes & required_hashes
    for image_hash in stored_hashes - valid_hashes:
        delete_thumbnail(models_directory, image_hash)
    samples = [*splits.test, *splits.training]
    thumbnails = render_thumbnails(bundle, samples, required_hashes - valid_hashes)
    for image_hash, jpeg_bytes in thumbnails.items():
        write_thumbnail(models_directory, image_hash, jpeg_bytes)
