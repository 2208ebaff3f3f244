"""The index of a models directory, which lists the bundles of the last training."""

from pathlib import Path

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import FinalistIndex
from optuna_probenas.storage.bundles import (
    METADATA_FILE,
    PAYLOAD_FILES,
    get_bundle_directory,
    read_model_metadata,
    sort_deployable_first,
)
from optuna_probenas.storage.records import read_record, write_record

INDEX_FILE = "finalists.json"


def read_finalist_index(models_directory: Path) -> FinalistIndex:
    """Read the index. It lists no trials if nothing has been trained."""
    index = read_record(models_directory / INDEX_FILE, FinalistIndex)
    return index or FinalistIndex(trial_numbers=[])


def write_finalist_index(models_directory: Path, index: FinalistIndex) -> None:
    """Replace the index."""
    write_record(models_directory / INDEX_FILE, index)


def read_finalist_metadata(models_directory: Path) -> list[ModelMetadata]:
    """Read the metadata of each listed bundle that still has it, the recommended one first.

    The index of an early release may list an undertrained model before a deployable one.
    """
    records = [read_model_metadata(bundle) for bundle in _list_bundles(models_directory)]
    return sort_deployable_first(metadata for metadata in records if metadata is not None)


def find_recommended_bundle(models_directory: Path) -> Path | None:
    """Return the first listed bundle that still has its metadata, if there is one."""
    finalists = read_finalist_metadata(models_directory)
    if not finalists:
        return None
    return get_bundle_directory(models_directory, finalists[0].trial_number)


def list_missing_files(models_directory: Path) -> list[Path]:
    """Return the required files that the listed bundles lack."""
    return [
        bundle / name
        for bundle in _list_bundles(models_directory)
        for name in (METADATA_FILE, *PAYLOAD_FILES)
        if not (bundle / name).exists()
    ]


def require_model_metadata(bundle: Path) -> ModelMetadata:
    """Read the metadata of a directory that a user named as a bundle.

    Raises:
        ProbeNASError: If it has none. For a run or models directory, the message suggests the
            recommended bundle in it.
    """
    metadata = read_model_metadata(bundle)
    if metadata is not None:
        return metadata
    message = f"{str(bundle)!r} is not a bundle: it has no {METADATA_FILE}."
    if suggestion := find_recommended_bundle(bundle / "models") or find_recommended_bundle(bundle):
        message += f" Did you mean {str(suggestion)!r}?"
    raise ProbeNASError(message)


def _list_bundles(models_directory: Path) -> list[Path]:
    trial_numbers = read_finalist_index(models_directory).trial_numbers
    return [get_bundle_directory(models_directory, number) for number in trial_numbers]
