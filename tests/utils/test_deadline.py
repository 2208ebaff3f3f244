import math

from optuna_probenas.utils.deadline import Deadline, Stopwatch


class FakeClock:
    def __init__(self):
        self.now = 100.0

    def __call__(self):
        return self.now


def test_deadline_expires_when_the_clock_reaches_it():
    clock = FakeClock()
    deadline = Deadline.after(10, clock=clock)
    clock.now += 9
    assert deadline.get_remaining_seconds() == 1
    assert not deadline.is_expired()
    clock.now += 1
    assert deadline.is_expired()


def test_derived_deadlines_keep_the_clock():
    clock = FakeClock()
    deadline = Deadline.after(10, clock=clock)
    clock.now += 2
    assert deadline.take_fraction(0.25).get_remaining_seconds() == 2
    assert deadline.shift(-3).get_remaining_seconds() == 5
    assert Deadline.never().cap_at(deadline).get_remaining_seconds() == 8


def test_fraction_of_infinite_deadline_is_infinite():
    assert Deadline.never().take_fraction(0.5).get_remaining_seconds() == math.inf


def test_stopwatch_deadline_counts_from_the_start():
    clock = FakeClock()
    stopwatch = Stopwatch.start(clock=clock)
    clock.now += 3
    assert stopwatch.get_elapsed_seconds() == 3
    assert stopwatch.get_deadline(10).get_remaining_seconds() == 7
