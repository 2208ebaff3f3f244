import pytest

from benchmarks.search.problems import Problem
from benchmarks.search.samplers import ABLATIONS
from benchmarks.search.spaces import Evaluation, TabularSpace
from benchmarks.search.surrogate import fit_surrogate
from benchmarks.speed.synthetic import create_synthetic_run


def test_compute_hypervolume_gaps_counts_feasible_networks_over_log_cost():
    points = [(0, 1), (0, 8), (1, 2), (3, 4), (9, 16)]
    population = [
        Evaluation(key=str(index), quality=quality, cost=cost)
        for index, (quality, cost) in enumerate(points)
    ]
    space = TabularSpace(distributions={}, evaluate=None, population=population)
    problem = Problem(name="toy", space=space, max_cost=8)
    run = [population[4], population[3], population[2]]
    (gaps,) = problem.compute_hypervolume_gaps([run], evaluation_count=4)
    assert gaps == pytest.approx([100, 25, 0, 0])


@pytest.mark.parametrize("name", ABLATIONS)
def test_ablation_overrides_existing_constants(name):
    config = ABLATIONS[name]
    with config.override_constants():  # It raises AttributeError for a renamed constant.
        config.factory(0)


def test_fit_surrogate_predicts_latency_of_finished_study(tmp_path):
    study = create_synthetic_run(tmp_path, n_trials=120, seed=0).load_study()
    surrogate = fit_surrogate([study])
    assert surrogate.cost_tau > 0.4
    trial = study.trials[0]
    predicted_ms = surrogate.space.evaluate(trial.params).cost
    assert predicted_ms == pytest.approx(trial.user_attrs["latency_ms"], rel=0.1)
