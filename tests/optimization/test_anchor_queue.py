"""The bisection that selects anchor trials."""

import optuna

from optuna_probenas.optimization.anchors import AnchorQueue
from optuna_probenas.storage.trials import ANCHOR_KEY, get_anchor_position


def run_anchor_trials(queue, objective):
    """Run 20 trials, and return those that `queue` proposed."""
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(20):
        if anchor := queue.propose(study.trials):
            study.enqueue_trial(queue.get_params(anchor), {ANCHOR_KEY: list(anchor)})
        study.optimize(objective, 1)
    return [trial for trial in study.trials if get_anchor_position(trial) is not None]


def test_anchor_queue_finds_last_feasible_entry_per_list():
    def evaluate_trial(trial):
        x = trial.suggest_int("x", 0, 99)
        if 1 <= x < 8 or x >= 16:
            trial.set_user_attr("infeasible", "latency_ms")
        return x

    queue = AnchorQueue(
        params_lists=[[{"x": x} for x in range(start, start + 8)] for start in (0, 10)],
        macs_lists=[[0] * 8] * 2,
        latency_limit_ms=1.0,
    )
    anchor_trials = run_anchor_trials(queue, evaluate_trial)
    assert [trial.params["x"] for trial in anchor_trials] == [3, 13, 1, 15, 0, 16]


def test_anchor_queue_defers_or_skips_entries_predicted_to_be_too_slow():
    def evaluate_trial(trial):
        macs = trial.suggest_int("macs", 1, 100_000)
        trial.set_user_attr("macs", macs)
        trial.set_user_attr("latency_ms", macs**0.85)
        if macs > 100:
            trial.set_user_attr("infeasible", "latency_ms")
        return macs

    macs_lists = [[min_macs * 2**step for step in range(8)] for min_macs in (500, 150, 40, 90)]
    queue = AnchorQueue(
        params_lists=[[{"macs": macs} for macs in macs_list] for macs_list in macs_lists],
        macs_lists=macs_lists,
        latency_limit_ms=100**0.85,
    )
    anchor_trials = run_anchor_trials(queue, evaluate_trial)
    assert [trial.params["macs"] for trial in anchor_trials] == [4000, 80, 90, 150, 160, 180]
