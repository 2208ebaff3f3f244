"""Open Optuna's RDB storage, retry during outages, and keep its password out of messages."""

import contextlib
import logging
import sqlite3
import warnings
from collections.abc import Callable, Iterator

import sqlalchemy
import tenacity
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.storage.ownership import requeue_trial
from optuna_probenas.utils.retries import create_retrier

HEARTBEAT_INTERVAL_SECONDS = 3
HEARTBEAT_GRACE_SECONDS = 20
POSTGRES_CONNECT_TIMEOUT_SECONDS = 10
SQLITE_BUSY_TIMEOUT_SECONDS = 60
CREATION_RETRY_DELAYS_SECONDS = (0.3,) * 20
OUTAGE_RETRY_DELAYS_SECONDS = (0.2, 0.4, 0.4, 1) + (2,) * 149  # Five minutes in total.
STORAGE_ERRORS = (StorageInternalError, sqlalchemy.exc.SQLAlchemyError)
_CREATION_CONFLICT_PHRASES = ("already exists", "duplicate", "unique", "locked", "deadlock")

logger = logging.getLogger(__name__)


def open_storage(
    url: str, *, connect: Callable[[], sqlite3.Connection] | None = None
) -> RDBStorage:
    """Open a storage with heartbeats, which enqueues stale trials again.

    Args:
        url: A SQLAlchemy URL. PostgreSQL uses psycopg unless the URL names a driver.
        connect: Creates the connections to SQLite, in place of the path in `url`.

    Raises:
        ProbeNASError: If `url` is invalid, or its driver is not installed.
    """
    parsed_url = _parse_url(url)
    engine_kwargs: dict[str, object] = {"pool_pre_ping": parsed_url.drivername != "sqlite"}
    if connect is not None:
        engine_kwargs["creator"] = connect
    if parsed_url.drivername in ("postgres", "postgresql"):
        parsed_url = parsed_url.set(drivername="postgresql+psycopg")
        engine_kwargs["connect_args"] = {"connect_timeout": POSTGRES_CONNECT_TIMEOUT_SECONDS}
    elif parsed_url.drivername == "sqlite":
        engine_kwargs["connect_args"] = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}

    # Searches that start at the same time all try to create the tables.
    retrier = create_retrier(_is_creation_conflict, delays=CREATION_RETRY_DELAYS_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return retrier(
                RDBStorage,
                parsed_url.render_as_string(hide_password=False),
                engine_kwargs,
                heartbeat_interval=HEARTBEAT_INTERVAL_SECONDS,
                grace_period=HEARTBEAT_GRACE_SECONDS,
                heartbeat_stale_trial_callback=requeue_trial,
            )
    except ImportError as error:
        message = f"The storage needs a driver: {error.__cause__}."
        if parsed_url.get_backend_name() == "postgresql":
            message += " Install optuna-probenas with its extra: pip install '.[postgres]'"
        raise ProbeNASError(message) from None


def retry_on_outage() -> tenacity.Retrying:
    """Create a retrier that calls an idempotent function again until the database is back."""

    def warn_once(failure_count: int, error: BaseException) -> None:
        if failure_count == 2:
            total_seconds = sum(OUTAGE_RETRY_DELAYS_SECONDS)
            logger.warning("The storage does not respond. Retrying for up to %d s.", total_seconds)

    return create_retrier(_is_outage, delays=OUTAGE_RETRY_DELAYS_SECONDS, on_retry=warn_once)


@contextlib.contextmanager
def translate_storage_errors(storage_name: str) -> Iterator[None]:
    """Raise a `ProbeNASError` for a database error.

    Its message has only the first line of the driver's message, which never has the password.
    """
    try:
        yield
    except (*STORAGE_ERRORS, sqlite3.Error) as error:
        reason = str(_get_driver_error(error)).strip().partition("\n")[0]
        raise ProbeNASError(f"Cannot use {storage_name}: {reason}.") from None


def _parse_url(url: str) -> sqlalchemy.URL:
    """Parse a storage URL. Error messages omit it, because it may contain a password."""
    if url.count("@") > 1:  # Part of the password would be resolved as a host name.
        raise ProbeNASError("Write an @ in the storage's user name or password as %40.")
    try:
        return sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ProbeNASError(
            "The storage must be a URL such as postgresql://user:password@host/database."
        ) from None


def _get_driver_error(error: BaseException) -> BaseException:
    """Remove the exceptions that Optuna and SQLAlchemy wrap around the driver's."""
    if isinstance(error, StorageInternalError) and error.__cause__:
        error = error.__cause__
    return getattr(error, "orig", None) or error


def _is_creation_conflict(error: BaseException) -> bool:
    """Return whether another process may have been creating the same tables."""
    if isinstance(error, sqlalchemy.exc.IntegrityError | sqlalchemy.exc.ProgrammingError):
        return True
    if not isinstance(error, STORAGE_ERRORS):
        return False
    reason = str(_get_driver_error(error)).lower()
    return any(phrase in reason for phrase in _CREATION_CONFLICT_PHRASES)


def _is_outage(error: BaseException) -> bool:
    """Return whether the server is unreachable, or the SQLite file is locked."""
    driver_error = _get_driver_error(error)
    if isinstance(driver_error, sqlite3.Error):
        return "locked" in str(driver_error)
    connection_errors = (sqlalchemy.exc.OperationalError, sqlalchemy.exc.InterfaceError)
    return isinstance(error, connection_errors) or isinstance(error.__cause__, connection_errors)
