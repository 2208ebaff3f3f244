"""The messages between a worker and its parent process, and a handler's access to them."""

from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from optuna_probenas.exceptions import UnsupportedNetworkError


@dataclass(frozen=True, kw_only=True)
class HandlerMessage:
    """From a handler to the `on_message` callback of its job."""

    content: object
    expects_reply: bool


@dataclass(frozen=True)
class JobStarted:
    """From a worker that has loaded its libraries and its job. The timeout counts from here."""


@dataclass(frozen=True)
class LockWait:
    """From a worker that waited `seconds` for a lock. They do not count toward the timeout."""

    seconds: float


class ParentChannel:
    """Lets a handler send messages to the `on_message` callback that its job was submitted with."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def notify(self, content: object) -> None:
        """Send a message without waiting for the callback."""
        self._connection.send(HandlerMessage(content=content, expects_reply=False))

    def request(self, content: object) -> object:
        """Send a message, and return the callback's result.

        Raises:
            UnsupportedNetworkError: If the callback raised it.
        """
        self._connection.send(HandlerMessage(content=content, expects_reply=True))
        reply = self._connection.recv()
        if isinstance(reply, UnsupportedNetworkError):
            raise reply
        return reply


type Handler[JobT, ResultT] = Callable[[JobT, ParentChannel], ResultT]
# Only a handler and its callback know the type of their messages.
type MessageCallback = Callable[[Any], object]


@dataclass(frozen=True)
class SetHandler:
    """To a worker: use `handler` for the following jobs."""

    handler: Handler[Any, object]


@dataclass(frozen=True)
class RunJob:
    """To a worker: call the handler with `job`."""

    job: object
