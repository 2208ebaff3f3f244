"""Read and write JSON files that have a format version."""

import json
from pathlib import Path

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.base import FileRecord
from optuna_probenas.utils.files import PRODUCER, write_atomically


def write_record(path: Path, record: FileRecord) -> None:
    """Write a record atomically, with its format version and the name of this package."""
    stored = {"format": record.FORMAT, "producer": PRODUCER, **record.to_dict()}
    write_atomically(path, json.dumps(stored, indent=2).encode())


def read_record[RecordT: FileRecord](path: Path, record_type: type[RecordT]) -> RecordT | None:
    """Read a record of the current or an earlier format.

    Returns:
        The record, or None if the file does not exist.

    Raises:
        ProbeNASError: If the file is damaged, is another program's or has a newer format.
    """
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        producer = stored.pop("producer")
        version = stored.pop("format")
        is_supported = version <= record_type.FORMAT
        if is_supported:
            stored = record_type.migrate(stored, version)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _create_foreign_file_error(path) from None
    if producer != PRODUCER:
        raise _create_foreign_file_error(path)
    if not is_supported:
        raise ProbeNASError(
            f"{str(path)!r} has the newer format {version}, and this release reads up to"
            f" {record_type.FORMAT}. Upgrade optuna-probenas."
        )
    return record_type.from_dict(stored, source=repr(str(path)))


def _create_foreign_file_error(path: Path) -> ProbeNASError:
    return ProbeNASError(
        f"{str(path)!r} is damaged or another program's. Move it, so that it is not overwritten."
    )
