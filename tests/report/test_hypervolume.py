from types import SimpleNamespace

import pytest

from optuna_probenas.report.hypervolume import compute_hypervolume_history


def make_results(scores_and_latencies):
    trials = [
        SimpleNamespace(number=number, require_metric={"score": score, "latency_ms": latency}.get)
        for number, (score, latency) in enumerate(scores_and_latencies)
    ]
    record = SimpleNamespace(objectives=["score", "latency_ms"])
    return SimpleNamespace(feasible=trials[::-1], record=record)


def test_compute_hypervolume_history_grows_only_with_the_front():
    # Normalized, these are (1, 0), the dominated (1, 1), and (0, 1). The reference is (1.1, 1.1).
    history = compute_hypervolume_history(make_results([(1.0, 0.5), (1.0, 4.0), (2.0, 4.0)]))
    assert list(history) == [0, 1, 2]
    assert list(history.values()) == pytest.approx([0.11 / 0.21, 0.11 / 0.21, 1.0])


def test_compute_hypervolume_history_handles_a_single_trial():
    assert compute_hypervolume_history(make_results([(1.0, 0.5)])) == {0: 1.0}
