"""Progress reporting. Library code emits events, and the caller decides how to display them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, kw_only=True)
class ProgressEvent:
    """The state of one stage of work.

    Attributes:
        stage: The description of the stage, such as "Decoding images". It identifies the stage.
        completed: How much of the work is done.
        total: The amount of work, or None if it is unknown. It may change.
        initial: How much of `completed` a previous run did. It does not count towards the speed.
        unit: What is counted, such as "image". With None, only the fraction done is meaningful.
        status: A short text to display beside the progress.
        is_transient: Whether to display the stage only if it is slow, and to clear it afterwards.
        is_finished: Whether this is the last event of the stage.
    """

    stage: str
    completed: float = 0
    total: float | None = None
    initial: float = 0
    unit: str | None = None
    status: str = ""
    is_transient: bool = False
    is_finished: bool = False


type ProgressCallback = Callable[[ProgressEvent], None]


def ignore_progress(event: ProgressEvent) -> None:
    """Discard `event`. This is the default callback."""


class ProgressTracker:
    """A context manager that emits the events of one stage, from its start to its end.

    Args:
        progress: Receives the events.
        event: The first event, which names the stage.
    """

    def __init__(self, progress: ProgressCallback, event: ProgressEvent) -> None:
        self._progress = progress
        self._event = event

    def __enter__(self) -> Self:
        self._progress(self._event)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress(dataclasses.replace(self._event, is_finished=True))

    @property
    def completed(self) -> float:
        """How much of the work is done."""
        return self._event.completed

    def advance(self, amount: float = 1) -> None:
        """Add `amount` to the completed work."""
        self.update(completed=self.completed + amount)

    def update(
        self,
        *,
        completed: float | None = None,
        total: float | None = None,
        initial: float | None = None,
        status: str | None = None,
    ) -> None:
        """Emit an event with these fields of `ProgressEvent` changed. None keeps a field."""
        event = self._event
        self._event = dataclasses.replace(
            event,
            completed=event.completed if completed is None else completed,
            total=event.total if total is None else total,
            initial=event.initial if initial is None else initial,
            status=event.status if status is None else status,
        )
        self._progress(self._event)


def track_progress[T](
    items: Iterable[T], progress: ProgressCallback, *, stage: str, total: int, unit: str
) -> Iterator[T]:
    """Yield `items`, and report each one as progress of a transient stage.

    Args:
        items: The items to iterate over.
        progress: Receives the events.
        stage: The description of the stage.
        total: The number of items.
        unit: What an item is, such as "image".
    """
    event = ProgressEvent(stage=stage, total=total, unit=unit, is_transient=True)
    with ProgressTracker(progress, event) as tracker:
        for item in items:
            yield item
            tracker.advance()
