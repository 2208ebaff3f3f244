"""Whether a search gives its Transformers and Mambas a pretrained stem."""

import dataclasses

from optuna_probenas.estimators.default import DEFAULT_ESTIMATOR
from optuna_probenas.estimators.registry import resolve_estimator
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.param_names import STEM_PARAM
from optuna_probenas.models.patch_space import PatchSpace
from optuna_probenas.models.space import Space
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.warm_start import PreviousRun
from optuna_probenas.schemas.study import SpaceRecord
from optuna_probenas.storage.run_directory import DEFAULT_STUDY_NAME
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.training.teacher import (
    is_hub_teacher,
    resolve_teacher,
    resolve_teacher_location,
)


def should_add_stem(config: SearchConfig, previous_run: PreviousRun | None) -> bool:
    """Return whether to apply `Space.with_pretrained_stem` to the resolved space of `config`.

    A resumed study keeps its choice, and a warm start that of the previous run, so that their
    trials remain valid. Another estimator is a request to reproduce the space as it is published.
    """
    assert isinstance(config.space, Space)
    if not any(isinstance(space, PatchSpace) for space in config.space.get_subspaces()):
        return False
    stored_space = _read_stored_space(config)
    if stored_space is None and previous_run is not None:
        stored_space = previous_run.results.record.space
    if stored_space is not None:
        # `AllSpace` prefixes the names with their family.
        return any(name.rpartition("_")[2] == STEM_PARAM for name in stored_space.values)
    return (
        config.adds_pretrained_stem
        and resolve_estimator(config.estimator) is DEFAULT_ESTIMATOR
        and is_hub_teacher(resolve_teacher(resolve_teacher_location(config.teacher)))
    )


def _read_stored_space(config: SearchConfig) -> SpaceRecord | None:
    """Return the space of the existing study, or None. Opening it later reports any error."""
    directory = config.run_directory
    if directory.url and not directory.study_name:  # The storage's only study may be another one.
        directory = dataclasses.replace(directory, study_name=DEFAULT_STUDY_NAME)
    try:
        return read_study_record(directory.load_study()).space
    except ProbeNASError:
        return None
