"""Display of progress events as tqdm bars on stderr."""

import contextlib
from collections.abc import Iterator
from typing import TextIO

from tqdm import tqdm

from optuna_probenas.utils.progress import ProgressCallback, ProgressEvent, ignore_progress

# A transient stage gets a bar only once it has taken this long.
TRANSIENT_DELAY_SECONDS = 2.0


@contextlib.contextmanager
def open_progress_bars(*, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that shows one bar per stage. Open bars are closed on exit.

    Args:
        enabled: With False, the callback discards its events.
    """
    bars: dict[str, tqdm] = {}

    def show_event(event: ProgressEvent) -> None:
        if event.stage not in bars:
            bars[event.stage] = _create_bar(event)
        _update_bar(bars[event.stage], event)
        if event.is_finished:
            bars.pop(event.stage).close()

    try:
        yield show_event if enabled else ignore_progress
    finally:
        for bar in bars.values():
            bar.close()


def print_above_bars(text: str, stream: TextIO) -> None:
    """Print a line without corrupting any open progress bar."""
    tqdm.write(text, file=stream)


def _create_bar(event: ProgressEvent) -> tqdm:
    is_counted = event.unit is not None
    return tqdm(
        desc=event.stage,
        total=event.total,
        initial=event.completed,
        bar_format=_get_bar_format(event),
        leave=not event.is_transient,
        delay=TRANSIENT_DELAY_SECONDS if event.is_transient else 0,
        position=0,  # A nested stage reuses the line of the stage that waits for it.
        miniters=0,  # Update the elapsed time even if nothing was completed.
        # Fractions arrive with every training step, at a rate that depends on the schedule.
        mininterval=0.1 if is_counted else 1,
        smoothing=0.05 if is_counted else 0,
    )


def _update_bar(bar: tqdm, event: ProgressEvent) -> None:
    bar.total = event.total
    bar.initial = event.initial
    bar.bar_format = _get_bar_format(event)
    bar.set_postfix_str(event.status, refresh=False)
    bar.update(event.completed - bar.n)


def _get_bar_format(event: ProgressEvent) -> str:
    """Return a tqdm format. Without a total, or beyond it, there is a count but no bar."""
    if event.unit is None:
        return "{l_bar}{bar}| {elapsed} elapsed, {remaining} remaining{postfix}"
    units = f"{event.unit}es" if event.unit.endswith(("s", "ch")) else f"{event.unit}s"
    if event.total and event.completed <= event.total:
        count = "{n_fmt}/{total_fmt} " + units
        return "{l_bar}{bar}| " + count + ", {elapsed} elapsed, {remaining} remaining{postfix}"
    return "{desc}: {n_fmt} " + units + ", {elapsed} elapsed{postfix}"
