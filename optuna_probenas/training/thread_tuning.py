"""Online selection of the intra-op thread count for training.

On a CPU that other programs share, threads wait for each other at every operator, and several
threads can be many times slower than one. Both settings are therefore timed periodically.
"""

import contextlib
import time
from collections.abc import Iterator

from optuna_probenas.utils.deadline import Clock, Stopwatch
from optuna_probenas.utils.threads import use_threads

# Two threads save at most a sixth of the time, and one thread makes results reproducible.
MIN_THREADS_TO_TUNE = 4
TUNING_INTERVAL_STEPS = 100


class ThreadCountTuner:
    """Chooses between one thread and `max_thread_count` threads.

    Args:
        max_thread_count: The number of available threads.
        clock: Times the steps.
    """

    def __init__(self, max_thread_count: int, *, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._step_index = 0
        self._seconds_by_thread_count: dict[int, float] = {}
        # Step of each interval -> thread count to time. Step 0 warms up the caches.
        self._timed_steps: dict[int, int] = {}
        if max_thread_count >= MIN_THREADS_TO_TUNE:
            self._timed_steps = {1: 1, 2: max_thread_count}

    @property
    def best_thread_count(self) -> int:
        """The thread count that was fastest in its last measurement, or 1 before any."""
        seconds = self._seconds_by_thread_count
        return min(seconds, key=lambda thread_count: seconds[thread_count], default=1)

    @contextlib.contextmanager
    def run_step(self) -> Iterator[None]:
        """Set the thread count for the training step in the `with` block, and time it if due."""
        timed_count = self._timed_steps.get(self._step_index % TUNING_INTERVAL_STEPS)
        stopwatch = Stopwatch.start(clock=self._clock)
        with use_threads(self.best_thread_count if timed_count is None else timed_count):
            yield
        if timed_count is not None:
            self._seconds_by_thread_count[timed_count] = stopwatch.get_elapsed_seconds()
        self._step_index += 1
