"""`RunDirectory`: the files of one search, and the storage that holds its study."""

import contextlib
import functools
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import optuna
from optuna.storages import RDBStorage

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.constraints import Direction
from optuna_probenas.storage.json_cells import validate_study_cells, validate_trial_cells
from optuna_probenas.storage.rdb import (
    SQLITE_BUSY_TIMEOUT_SECONDS,
    open_storage,
    translate_storage_errors,
)
from optuna_probenas.storage.study_record import has_study_record, read_study_record
from optuna_probenas.storage.trials import count_complete_trials
from optuna_probenas.utils.file_locks import acquire_lock
from optuna_probenas.utils.validation import validate_choice

DEFAULT_STUDY_NAME = "probenas"


@dataclass(frozen=True)
class RunDirectory:
    """The output directory of a search.

    Attributes:
        path: The directory. It need not exist yet.
        url: URL of the storage that holds the study. With None, the study is in `database_path`.
        study_name: Name of the study. The default is the only one, or `DEFAULT_STUDY_NAME`.
    """

    path: Path
    url: str | None = field(default=None, repr=False)  # It may contain a password.
    study_name: str | None = None

    @property
    def database_path(self) -> Path:
        """The SQLite file of the study."""
        return self.path / "study.db"

    @property
    def front_directory(self) -> Path:
        """The directory of the exported Pareto front."""
        return self.path / "front"

    @property
    def models_directory(self) -> Path:
        """The directory of the trained models."""
        return self.path / "models"

    @property
    def measurements_directory(self) -> Path:
        """The directory of the results of `probenas measure`."""
        return self.path / "measurements"

    @property
    def report_path(self) -> Path:
        """The HTML report."""
        return self.path / "report.html"

    @property
    def _storage_name(self) -> str:
        """The storage, for use in messages. A URL may contain a password."""
        return "the storage" if self.url else repr(str(self.database_path))

    def acquire_lock(self) -> contextlib.ExitStack:
        """Create the directory, and wait for the lock that guards new trials and file writes.

        Returns:
            A context manager that releases the lock on exit.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        return acquire_lock(self.path / ".lock")

    def translate_errors(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which database errors become a `ProbeNASError`."""
        return translate_storage_errors(self._storage_name)

    def open_storage(self, writable: bool = False) -> RDBStorage:
        """Open the storage.

        Args:
            writable: Whether to switch SQLite to write-ahead logging, for frequent commits.
        """
        with self.translate_errors():
            if self.url:
                return open_storage(self.url)
            # The path goes directly to SQLite, because a URL would misread `?` and `%` in it.
            connect = functools.partial(self._connect_to_sqlite, writable=writable)
            return open_storage("sqlite:///study.db", connect=connect)

    def load_study(self) -> optuna.Study:
        """Load the existing study.

        Raises:
            ProbeNASError: If there is none, if it is corrupt or another program's, or if its format
                is newer.
        """
        storage = self.open_storage() if self.url or self.database_path.is_file() else None
        names = [] if storage is None else self._list_study_names(storage)
        if storage is None or not names:
            if self.url:
                raise ProbeNASError("The storage holds no search.")
            raise ProbeNASError(
                f"{str(self.path)!r} holds no search: it needs a study.db, or --storage."
            )
        name = self.study_name or (names[0] if len(names) == 1 else DEFAULT_STUDY_NAME)
        validate_choice("study", name, names)
        validate_trial_cells(storage, self._storage_name, study_name=name)
        study = optuna.load_study(study_name=name, storage=storage)
        read_study_record(study)
        return study

    @contextlib.contextmanager
    def open_study(
        self, directions: Sequence[Direction]
    ) -> Iterator[tuple[optuna.Study, RDBStorage]]:
        """Create or resume the study for a search, and close its storage on exit.

        Args:
            directions: The direction of each objective.

        Raises:
            ProbeNASError: If the storage fails, is corrupt, or holds an unrelated study.
        """
        with self.translate_errors(), contextlib.ExitStack() as stack:
            with self.acquire_lock():
                storage = self.open_storage(writable=True)
                stack.callback(self._close_storage, storage)
                study = self._create_or_load_study(storage, directions)
            yield study, storage

    def _connect_to_sqlite(self, *, writable: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.database_path, timeout=SQLITE_BUSY_TIMEOUT_SECONDS, check_same_thread=False
        )
        tables = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
        if tables and "studies" not in tables:
            connection.close()
            raise ProbeNASError(f"{str(self.database_path)!r} is another program's database.")
        if writable:
            # Optuna commits about 30 times per trial. Write-ahead logging makes that fast, and is
            # equally safe against corruption.
            connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
        return connection

    def _list_study_names(self, storage: RDBStorage) -> list[str]:
        validate_study_cells(storage, self._storage_name)
        return optuna.get_all_study_names(storage)

    def _create_or_load_study(
        self, storage: RDBStorage, directions: Sequence[Direction]
    ) -> optuna.Study:
        # A shared storage may hold any studies, but the directory's database holds only one.
        names = self._list_study_names(storage)
        local_names = [] if self.url else names
        name = self.study_name or next(iter(local_names), DEFAULT_STUDY_NAME)
        if set(local_names) - {name}:
            raise ProbeNASError(f"{str(self.database_path)!r} holds another study.")
        validate_trial_cells(storage, self._storage_name, study_name=name)
        study = optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )
        if count_complete_trials(study) and not has_study_record(study):
            raise ProbeNASError(f"The study {name!r} is another program's.")
        return study

    def _close_storage(self, storage: RDBStorage) -> None:
        """Close the connections, and merge SQLite's write-ahead log into the database file."""
        storage.engine.dispose()
        if self.url:
            return
        # While another process has the file open, only the checkpoint succeeds.
        with (
            contextlib.closing(sqlite3.connect(self.database_path, timeout=1)) as connection,
            contextlib.suppress(sqlite3.OperationalError),
        ):
            connection.executescript("PRAGMA wal_checkpoint(PASSIVE); PRAGMA journal_mode=DELETE")
