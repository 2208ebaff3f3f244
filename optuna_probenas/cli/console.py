"""Configuration of the standard streams and of logging for the command line."""

import contextlib
import io
import logging
import sys
from collections.abc import Iterator
from typing import cast, override


class _ConsoleHandler(logging.Handler):
    """Prints INFO records to stdout, and warnings to stderr, above any progress bar."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        # `--help` logs nothing, and need not import tqdm.
        from optuna_probenas.report.progress_bars import print_above_bars

        stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
        print_above_bars(self.format(record), stream)


@contextlib.contextmanager
def log_to_console() -> Iterator[None]:
    """Print the package's log records as plain lines."""
    # A class name or a path need not be representable in the terminal's encoding.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace", line_buffering=True)
    logger = logging.getLogger("optuna_probenas")
    previous_level = logger.level
    handler = _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
