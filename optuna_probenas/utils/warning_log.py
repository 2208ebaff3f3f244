"""Collection of the warnings that the package logs."""

import contextlib
import logging
from collections.abc import Iterator
from typing import override


class _ListHandler(logging.Handler):
    """Appends the message of each warning to `messages`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextlib.contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the package's warnings. Other handlers receive them too."""
    logger = logging.getLogger("optuna_probenas")
    handler = _ListHandler()
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
