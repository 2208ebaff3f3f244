"""Finds corrupt JSON in a storage, on which Optuna would fail without naming the cell."""

import json
import numbers
from collections.abc import Callable

import sqlalchemy
from optuna.distributions import json_to_distribution
from optuna.storages import RDBStorage

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.storage import study_attributes

_STUDY_TABLES = ("study_user_attributes", "study_system_attributes")
# The study attributes that no schema validates.
_STUDY_ATTRIBUTE_TYPES: dict[str, type] = {
    study_attributes.DATASET_NAME_KEY: str,
    study_attributes.REFERENCE_MS_KEY: numbers.Real,
    study_attributes.REMEASURED_LATENCIES_KEY: dict,
    study_attributes.USED_IMAGE_HASHES_KEY: list,
}
# Each table's column of names, its column of JSON text, and Optuna's parser of that text.
_TRIAL_TABLES: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "trial_user_attributes": ("key", "value_json", json.loads),
    "trial_system_attributes": ("key", "value_json", json.loads),
    "trial_params": ("param_name", "distribution_json", json_to_distribution),
}
# Those of `json.loads`, and those of a distribution with missing or wrong fields.
_PARSE_ERRORS = (ValueError, TypeError, KeyError, AssertionError, RecursionError)


def validate_study_cells(storage: RDBStorage, storage_name: str) -> None:
    """Check the attributes of all studies, which Optuna parses even to list their names.

    Raises:
        ProbeNASError: If a cell is corrupt. The message calls the storage `storage_name`.
    """
    with storage.engine.connect() as connection:
        for table in _STUDY_TABLES:
            query = (
                "SELECT studies.study_name, cells.key, cells.value_json"
                f" FROM {table} AS cells JOIN studies USING (study_id)"
            )
            for study_name, key, text in connection.execute(sqlalchemy.text(query)).all():
                if not _is_valid(text, json.loads, _STUDY_ATTRIBUTE_TYPES.get(key, object)):
                    raise _create_error(storage_name, table, f"{key!r} of the study {study_name!r}")


def validate_trial_cells(storage: RDBStorage, storage_name: str, *, study_name: str) -> None:
    """Check the attributes and the parameter distributions of the trials of one study.

    Raises:
        ProbeNASError: If a cell is corrupt. The message calls the storage `storage_name`.
    """
    with storage.engine.connect() as connection:
        for table, (name_column, json_column, parse) in _TRIAL_TABLES.items():
            query = (
                f"SELECT trials.number, cells.{name_column}, cells.{json_column}"
                f" FROM {table} AS cells JOIN trials USING (trial_id) JOIN studies USING (study_id)"
                " WHERE studies.study_name = :study_name"
            )
            rows = connection.execute(sqlalchemy.text(query), {"study_name": study_name}).all()
            # Most texts occur in many trials.
            row_by_text = {row[2]: row for row in rows}
            for number, name, text in row_by_text.values():
                if not _is_valid(text, parse):
                    raise _create_error(storage_name, table, f"{name!r} of trial {number}")


def _is_valid(text: str, parse: Callable[[str], object], expected_type: type = object) -> bool:
    try:
        return isinstance(parse(text), expected_type)
    except _PARSE_ERRORS:
        return False


def _create_error(storage_name: str, table: str, cell: str) -> ProbeNASError:
    return ProbeNASError(
        f"Cannot use {storage_name}: the JSON value {cell} is corrupt, in the table {table}."
        " Correct it, or restore a backup."
    )
