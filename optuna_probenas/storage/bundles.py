"""Read and write bundles. A bundle is the directory of one trained model."""

import contextlib
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.scripts import build_predict_script
from optuna_probenas.schemas.images import ImageManifest, ImagePrediction
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.precision import format_precision
from optuna_probenas.storage.records import read_record, write_record
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.utils.files import write_atomically

METADATA_FILE = "model.json"
MANIFEST_FILE = "photos.json"
MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
SCRIPT_FILE = "predict.py"
# The files that every bundle has besides its metadata.
PAYLOAD_FILES = (MODEL_FILE, WEIGHTS_FILE, SCRIPT_FILE)
ARCHIVE_DIRECTORY = "earlier"


def get_bundle_directory(models_directory: Path, trial_number: int) -> Path:
    """Return the path of a trial's bundle."""
    return models_directory / f"trial-{int(trial_number)}"


def read_model_metadata(bundle: Path) -> ModelMetadata | None:
    """Read a bundle's `model.json`, or return None if there is none.

    An INT8 bundle of an early release does not store `is_weights_only`, which is then read from
    its ONNX file.
    """
    metadata = read_record(bundle / METADATA_FILE, ModelMetadata)
    if metadata is None or metadata.precision != "int8":
        return metadata
    if "is_weights_only" in metadata.model_fields_set:
        return metadata
    if not _read_weights_only(bundle / MODEL_FILE):
        return metadata
    name = format_precision("INT8", is_weights_only=True)
    reason = re.sub("int8", name, metadata.precision_reason, flags=re.IGNORECASE)
    return metadata.replace(is_weights_only=True, precision_reason=reason)


def read_image_manifest(bundle: Path) -> ImageManifest | None:
    """Read a bundle's `photos.json`. Bundles from before release 0.5 have none."""
    return read_record(bundle / MANIFEST_FILE, ImageManifest)


def read_test_predictions(bundle: Path) -> list[ImagePrediction]:
    """Read the predictions for a bundle's test images, which are empty without a manifest."""
    manifest = read_image_manifest(bundle)
    return [] if manifest is None else list(manifest.test_predictions)


def get_recipe_class(metadata: ModelMetadata) -> type[Recipe]:
    """Return the class of the recipe that a model was trained with."""
    is_fine_tuning = metadata.base_model is not None or metadata.started_from is not None
    return get_task_descriptor(metadata.task).get_recipe_class(fine_tuning=is_fine_tuning)


def describe_problem(metadata: ModelMetadata) -> str | None:
    """Return why a model should not be deployed, as a verb phrase, or None if it can be."""
    if metadata.violated_constraints:
        return f"violates the limit on {' and '.join(metadata.violated_constraints)}"
    return describe_quality_problem(metadata)


def describe_quality_problem(metadata: ModelMetadata) -> str | None:
    """Return the result of `describe_problem` as if the model satisfied its constraints."""
    descriptor = get_task_descriptor(metadata.task)
    if undertraining := describe_undertraining(metadata):
        return undertraining
    if empty_output := descriptor.describe_empty_output(metadata.extras):
        return empty_output
    if not metadata.beats_chance:
        return f"is not clearly better than {descriptor.chance_baseline}"
    return None


def describe_undertraining(metadata: ModelMetadata) -> str | None:
    """Return a verb phrase if a model had too few epochs to represent its architecture."""
    training = metadata.training
    required_epochs = get_recipe_class(metadata).compute_required_epochs(
        epochs=training.epochs,
        image_count=metadata.splits.epoch_size,
        class_count=len(metadata.labels),
    )
    # Without `epochs_done`, the bundle is from a release that had no time limit.
    if training.epochs_done is not None and training.epochs_done < required_epochs:
        return (
            f"is undertrained (the time limit allowed {training.epochs_done:.3g} of"
            f" {training.epochs} epochs, and it needs at least {required_epochs:.3g})"
        )
    return None


def sort_deployable_first(models: Iterable[ModelMetadata]) -> list[ModelMetadata]:
    """Sort stably: by whether a model violates a constraint, then has any other problem."""
    return sorted(
        models,
        key=lambda model: (
            bool(model.violated_constraints),
            describe_quality_problem(model) is not None,
        ),
    )


def validate_bundle_replaceable(bundle: Path) -> None:
    """Check that `write_bundle` would not move files that this package did not write.

    Raises:
        ProbeNASError: If the directory has such a file, or a newer format.
    """
    was_interrupted = (_get_staging_directory(bundle) / METADATA_FILE).exists()
    if read_model_metadata(bundle) is not None or was_interrupted:
        return
    for name in PAYLOAD_FILES:
        if (bundle / name).exists():
            raise ProbeNASError(
                f"{str(bundle / name)!r} was not written by optuna-probenas. Move it, so that it"
                " is not overwritten."
            )


def write_bundle(
    bundle: Path,
    *,
    metadata: ModelMetadata,
    manifest: ImageManifest,
    model_bytes: bytes,
    weights_bytes: bytes,
) -> None:
    """Write a bundle. An existing one may have taken hours to train, so it is archived.

    The metadata is moved out first and moved in last, so that after an interruption it never
    describes the files of another model.

    Args:
        bundle: The directory.
        metadata: Content of `model.json`.
        manifest: Content of `photos.json`.
        model_bytes: The ONNX model.
        weights_bytes: The PyTorch weights, serialized as safetensors.
    """
    staging_directory = _get_staging_directory(bundle)
    write_atomically(staging_directory / MODEL_FILE, model_bytes)
    write_atomically(staging_directory / WEIGHTS_FILE, weights_bytes)
    write_atomically(staging_directory / SCRIPT_FILE, build_predict_script().encode())
    write_record(staging_directory / MANIFEST_FILE, manifest)
    write_record(staging_directory / METADATA_FILE, metadata)

    _archive_bundle(bundle)
    bundle.mkdir(exist_ok=True)
    for name in (*PAYLOAD_FILES, MANIFEST_FILE, METADATA_FILE):
        (staging_directory / name).rename(bundle / name)
    with contextlib.suppress(OSError):  # A killed process may have left temporary files in it.
        staging_directory.rmdir()


def _read_weights_only(model_path: Path) -> bool:
    """Inspect an ONNX file. A missing or damaged one is reported by the code that runs it."""
    from google.protobuf.message import DecodeError

    from optuna_probenas.export.onnx.quantization import is_weights_only

    try:
        return is_weights_only(model_path.read_bytes())
    except (OSError, DecodeError):
        return False


def _archive_bundle(bundle: Path) -> None:
    """Move the files of a bundle, if it has any, to a new numbered directory in the archive."""
    names = (METADATA_FILE, MANIFEST_FILE, *PAYLOAD_FILES)
    existing_names = [name for name in names if (bundle / name).exists()]
    if not existing_names:
        return
    archive = bundle.parent / ARCHIVE_DIRECTORY
    numbered_paths = (archive / f"{bundle.name}.{number}" for number in itertools.count(1))
    destination = next(path for path in numbered_paths if not path.exists())
    destination.mkdir(parents=True)
    for name in existing_names:
        (bundle / name).rename(destination / name)


def _get_staging_directory(bundle: Path) -> Path:
    return bundle.with_name(f".{bundle.name}.part")
