import threading

import pytest

from optuna_probenas.utils.machine_lock import benchmark_lock, compute_lock


def test_nested_compute_lock_is_held_until_the_outer_block_ends():
    has_benchmarked = threading.Event()

    def run_benchmark():
        with benchmark_lock():
            has_benchmarked.set()

    thread = threading.Thread(target=run_benchmark)
    with compute_lock():
        thread.start()
        assert not has_benchmarked.wait(0.1)
        # The waiting benchmark holds the turnstile, so a second acquisition would deadlock.
        with compute_lock():
            pass
        assert not has_benchmarked.wait(0.1)
    thread.join()
    assert has_benchmarked.is_set()


def test_benchmark_lock_inside_compute_lock_raises_instead_of_deadlocking():
    with compute_lock(), pytest.raises(RuntimeError, match="inside compute_lock"), benchmark_lock():
        pass
