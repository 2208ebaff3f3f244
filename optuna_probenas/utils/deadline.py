"""Deadlines and stopwatches with an injectable clock.

The default clock is monotonic and shared by all processes on a machine, so both classes can be
sent to a worker.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

type Clock = Callable[[], float]


@dataclass(frozen=True, kw_only=True)
class Deadline:
    """The time by which something must finish.

    Attributes:
        end_time: A reading of `clock`, or infinity for no deadline.
        clock: Returns the current time in seconds.
    """

    end_time: float
    clock: Clock = field(default=time.monotonic, compare=False, repr=False)

    @classmethod
    def after(cls, seconds: float, *, clock: Clock = time.monotonic) -> Deadline:
        """Create a deadline `seconds` from now."""
        return cls(end_time=clock() + seconds, clock=clock)

    @classmethod
    def never(cls, *, clock: Clock = time.monotonic) -> Deadline:
        """Create a deadline that never expires."""
        return cls(end_time=math.inf, clock=clock)

    @property
    def is_finite(self) -> bool:
        """Whether the deadline ever expires."""
        return self.end_time < math.inf

    def get_remaining_seconds(self) -> float:
        """Return the time until the deadline, which is negative once it has passed."""
        return self.end_time - self.clock()

    def is_expired(self) -> bool:
        """Return whether no time remains."""
        return self.get_remaining_seconds() <= 0

    def shift(self, seconds: float) -> Deadline:
        """Return a deadline that is `seconds` later, or earlier if that is negative."""
        return Deadline(end_time=self.end_time + seconds, clock=self.clock)

    def take_fraction(self, fraction: float) -> Deadline:
        """Return the deadline at which a positive `fraction` of the remaining time has passed."""
        return Deadline.after(fraction * self.get_remaining_seconds(), clock=self.clock)

    def cap_at(self, other: Deadline) -> Deadline:
        """Return the earlier of this deadline and `other`."""
        return self if self.end_time <= other.end_time else other


@dataclass(frozen=True, kw_only=True)
class Stopwatch:
    """Measures the time since it was started.

    Attributes:
        start_time: A reading of `clock`.
        clock: Returns the current time in seconds.
    """

    start_time: float
    clock: Clock = field(default=time.monotonic, compare=False, repr=False)

    @classmethod
    def start(cls, *, clock: Clock = time.monotonic) -> Stopwatch:
        """Create a stopwatch that starts now."""
        return cls(start_time=clock(), clock=clock)

    def get_elapsed_seconds(self) -> float:
        """Return the time since the start."""
        return self.clock() - self.start_time

    def get_deadline(self, seconds: float) -> Deadline:
        """Return the deadline that lies `seconds` after the start."""
        return Deadline(end_time=self.start_time + seconds, clock=self.clock)
