"""Atomic file writes."""

import contextlib
import errno
import glob
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from optuna_probenas.exceptions import InfrastructureError

# Stored in the files that this package writes, so that it never replaces another program's file.
PRODUCER = "optuna-probenas"
# A temporary file of this age belongs to a process that was killed.
STALE_FILE_SECONDS = 600
_DISK_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees either its previous content or all of `content`.

    Parent directories are created, and stale temporary files of `path` are deleted.

    Raises:
        InfrastructureError: If the disk is full or not writable.
    """
    with translate_disk_errors(path):
        _delete_stale_temporary_files(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
        try:
            with temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def translate_disk_errors(path: Path) -> Iterator[None]:
    """Raise an `InfrastructureError` that names `path` if the disk is full or read-only."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_ERROR_CODES:
            raise
        raise InfrastructureError(f"Cannot write to {str(path)!r}: {error.strerror}.") from error


def _delete_stale_temporary_files(path: Path) -> None:
    """Delete what killed calls of `write_atomically` left of `path`."""
    uuid_pattern = "[0-9a-f]" * 32
    for temporary_path in path.parent.glob(f".{glob.escape(path.name)}.{uuid_pattern}.part"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - temporary_path.stat().st_mtime > STALE_FILE_SECONDS:
                temporary_path.unlink()
