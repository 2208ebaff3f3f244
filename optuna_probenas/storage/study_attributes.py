"""Typed access to the user attributes of a study, other than its settings."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import optuna

from optuna_probenas.schemas.base import Record
from optuna_probenas.schemas.selection import (
    FinalistSelection,
    RecipeRungRecord,
    SuccessiveHalvingRecord,
)
from optuna_probenas.schemas.study import PretrainedSourcesRecord, SearchSubsetRecord
from optuna_probenas.schemas.trial import TrialMeasurements

DATASET_NAME_KEY = "probenas_photos_name"
FINALIST_SELECTION_KEY = "probenas_finalists"
OVER_SSH_KEY = "probenas_over_ssh"
PRETRAINED_SOURCES_KEY = "probenas_sources"
RECIPE_RUNG_KEY = "probenas_recipes"
REFERENCE_MS_KEY = "probenas_reference_ms"
REMEASURED_LATENCIES_KEY = "probenas_retimed"
SEARCH_SUBSET_KEY = "probenas_sample"
STOPPED_BY_TIME_KEY = "probenas_stopped_by_time"
SUCCESSIVE_HALVING_KEY = "probenas_race"
USED_IMAGE_HASHES_KEY = "probenas_photos_used"


def read_reference_ms(study: optuna.Study) -> float | None:
    """Return the latency of the reference model that the study's latencies are scaled to."""
    return study.user_attrs.get(REFERENCE_MS_KEY)


def write_reference_ms(study: optuna.Study, reference_ms: float) -> None:
    """Store the latency of the reference model."""
    study.set_user_attr(REFERENCE_MS_KEY, reference_ms)


def read_dataset_name(study: optuna.Study) -> str | None:
    """Return the path of the last dataset, if any. An early release may store a relative one."""
    return study.user_attrs.get(DATASET_NAME_KEY)


def write_dataset_name(study: optuna.Study, dataset_name: str) -> None:
    """Store the absolute path of the dataset, for suggested commands."""
    study.set_user_attr(DATASET_NAME_KEY, str(Path(dataset_name).expanduser().absolute()))


def is_benchmarked_over_ssh(study: optuna.Study) -> bool:
    """Return whether any search of the study had a remote target."""
    return OVER_SSH_KEY in study.user_attrs


def mark_benchmarked_over_ssh(study: optuna.Study) -> None:
    """Record that a search of the study has a remote target."""
    study.set_user_attr(OVER_SSH_KEY, True)


def is_stopped_by_time(study: optuna.Study) -> bool:
    """Return whether the last search reached its time limit before its number of trials."""
    return bool(study.user_attrs.get(STOPPED_BY_TIME_KEY))


def write_stopped_by_time(study: optuna.Study, *, is_stopped: bool) -> None:
    """Store whether the time limit ended the search. The key is absent until it has once."""
    if is_stopped != is_stopped_by_time(study):
        study.set_user_attr(STOPPED_BY_TIME_KEY, is_stopped)


def write_used_image_hashes(study: optuna.Study, hashes: Iterable[str]) -> None:
    """Store the pixel hashes of the images that the search and its estimator read."""
    study.set_user_attr(USED_IMAGE_HASHES_KEY, list(hashes))


def read_search_subset(study: optuna.Study) -> SearchSubsetRecord | None:
    """Return the images that the search reads. Formats 1 and 2 do not store them."""
    return _read_attribute(study, SEARCH_SUBSET_KEY, SearchSubsetRecord)


def write_search_subset(study: optuna.Study, subset: SearchSubsetRecord) -> None:
    """Store the images that the search reads."""
    study.set_user_attr(SEARCH_SUBSET_KEY, subset.to_dict())


def read_aspect_ratio(study: optuna.Study) -> float:
    """Return the typical width divided by height of the search's images, or 1 if unknown."""
    subset = read_search_subset(study)
    return 1.0 if subset is None else subset.aspect_ratio


def read_pretrained_sources(study: optuna.Study) -> PretrainedSourcesRecord | None:
    """Return the search's pretrained models, or None for no base model and the default teacher."""
    return _read_attribute(study, PRETRAINED_SOURCES_KEY, PretrainedSourcesRecord)


def write_pretrained_sources(study: optuna.Study, sources: PretrainedSourcesRecord) -> None:
    """Store the search's pretrained models, so that training finds them."""
    study.set_user_attr(PRETRAINED_SOURCES_KEY, sources.to_dict())


def read_successive_halving(study: optuna.Study) -> SuccessiveHalvingRecord | None:
    """Return the results of the last successive halving, if there was one."""
    return _read_attribute(study, SUCCESSIVE_HALVING_KEY, SuccessiveHalvingRecord)


def write_successive_halving(study: optuna.Study, record: SuccessiveHalvingRecord) -> None:
    """Store the results of successive halving."""
    study.set_user_attr(SUCCESSIVE_HALVING_KEY, record.to_dict())


def read_recipe_rung(study: optuna.Study) -> RecipeRungRecord | None:
    """Return the last comparison of recipes, if there was one."""
    return _read_attribute(study, RECIPE_RUNG_KEY, RecipeRungRecord)


def write_recipe_rung(study: optuna.Study, record: RecipeRungRecord) -> None:
    """Store a comparison of recipes."""
    study.set_user_attr(RECIPE_RUNG_KEY, record.to_dict())


def read_finalist_selection(study: optuna.Study) -> FinalistSelection | None:
    """Return the finalists that `run` last selected, if it did."""
    return _read_attribute(study, FINALIST_SELECTION_KEY, FinalistSelection)


def write_finalist_selection(study: optuna.Study, selection: FinalistSelection) -> None:
    """Store the finalists that `run` selected."""
    study.set_user_attr(FINALIST_SELECTION_KEY, selection.to_dict())


def read_remeasured_latencies(study: optuna.Study) -> dict[int, TrialMeasurements]:
    """Return the results of the second benchmark of the Pareto front, by trial number.

    They are stored on the study because Optuna cannot change a finished trial. An entry is empty
    if the device could not run the model again.
    """
    stored = study.user_attrs.get(REMEASURED_LATENCIES_KEY, {})
    source = f"The study attribute {REMEASURED_LATENCIES_KEY!r}"
    return {
        int(number): TrialMeasurements.from_dict(entry, source=source)
        for number, entry in stored.items()
    }


def add_remeasured_latencies(
    study: optuna.Study, latencies: Mapping[int, TrialMeasurements]
) -> None:
    """Add results, by trial number, to those of the second benchmark of the Pareto front."""
    stored = study.user_attrs.get(REMEASURED_LATENCIES_KEY, {})
    added = {str(number): entry.to_dict() for number, entry in latencies.items()}
    study.set_user_attr(REMEASURED_LATENCIES_KEY, {**stored, **added})


def _read_attribute[RecordT: Record](
    study: optuna.Study, key: str, record_type: type[RecordT]
) -> RecordT | None:
    stored = study.user_attrs.get(key)
    if stored is None:
        return None
    return record_type.from_dict(stored, source=f"The study attribute {key!r}")
