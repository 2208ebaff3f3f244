"""The seed trials of a `PretrainedSpace`, and the cost model that keeps them within the limits."""

import shutil

import numpy as np
import optuna

import optuna_probenas as pn
from optuna_probenas.models.pretrained.workload import Workload, count_block_workloads
from optuna_probenas.optimization.cost_model import fit_unit_costs, get_unit_costs
from optuna_probenas.optimization.proposals import TrialProposer
from optuna_probenas.optimization.score_model import adapt_predictions, encode_layouts
from optuna_probenas.optimization.warm_start import enqueue_previous_trials, load_previous_run
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import get_anchor_position, get_seed_index
from tests.support.constants import STORED_RUNS_DIRECTORY

# A device that is about 30 times as slow as the reference, and slower still in some operators.
DEVICE_UNIT_COSTS = 30 * get_unit_costs("latency_ms") * Workload(0.5, 3, 2, 1, 4, 1)


def count_workload(architecture):
    blocks = architecture.blocks
    return count_block_workloads(blocks, architecture.input_shape, class_count=3).sum(axis=0)


def create_objective(pretrained_name, data, **options):
    return pn.Objective(pn.PretrainedSpace(pretrained_name), data, teacher="none", **options)


def simulate_search(objective, trial_count):
    """Run the proposals of a search on a simulated device, and return the trials."""
    proposer = TrialProposer(objective.resolved)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))

    def measure_latency(trial):
        architecture = objective.space.suggest(trial)
        latency_ms = count_workload(architecture) @ DEVICE_UNIT_COSTS
        trial.set_user_attr("macs", objective.resolved.estimate_macs(architecture))
        trial.set_user_attr("latency_ms", latency_ms)
        if latency_ms > objective.limits.get("latency_ms", np.inf):
            trial.set_user_attr("infeasible", "latency_ms")
        return latency_ms

    for _ in range(trial_count):
        if proposal := proposer.propose(study.get_trials(deepcopy=False)):
            study.enqueue_trial(proposal.params, dict(proposal.user_attrs))
        study.optimize(measure_latency, 1)
    return study.trials


def test_fit_unit_costs_adapts_to_another_device():
    workloads = np.array([count_workload(item) for item in pn.PretrainedSpace().sample(60, 0)])
    latencies = workloads @ DEVICE_UNIT_COSTS

    def compute_error(count):
        unit_costs = fit_unit_costs("latency_ms", workloads[:count], latencies[:count])
        return np.abs(np.log(workloads[30:] @ unit_costs / latencies[30:])).mean()

    assert compute_error(0) > 3
    assert compute_error(1) < 0.4
    assert compute_error(30) < 0.03


def test_fit_unit_costs_discounts_disturbed_benchmarks():
    workloads = np.array([count_workload(item) for item in pn.PretrainedSpace().sample(60, 0)])
    latencies = workloads @ DEVICE_UNIT_COSTS
    slowdowns = np.resize([1, 1.7], len(latencies))

    unit_costs = fit_unit_costs("latency_ms", workloads, slowdowns * latencies)

    assert np.median(workloads @ unit_costs / latencies) < 1.06


def test_adapt_predictions_learns_resolution_that_dataset_prefers():
    common = {"donor": "a", "depth": 1.0, "gates": "all", "relu": False, "kernel_size": 5}
    resolutions = np.tile([48, 64, 96, 128], 6)
    features = encode_layouts([common | {"resolution": side} for side in resolutions])
    width_terms = np.repeat(np.linspace(-1, 0, 6), 4)
    predictions = width_terms + 0.3 * np.log(resolutions)
    scores = np.exp(1.2 * width_terms - 0.3 * np.log(resolutions))

    adapted = adapt_predictions(predictions, features, dict(enumerate(scores[:20])))

    assert resolutions[predictions.argmax()] == 128
    assert adapted.argmax() == scores.argmax() == 20


def test_seeds_use_latency_limit_and_span_front_on_another_device(
    pretrained_name, labeled_directory
):
    limit_ms = 15
    objective = create_objective(
        pretrained_name, labeled_directory, limits={"latency_ms": limit_ms}
    )

    trials = simulate_search(objective, 60)

    seeds = [trial for trial in trials if get_seed_index(trial) is not None]
    fractions = np.array([trial.value / limit_ms for trial in seeds])
    assert len({get_seed_index(trial) for trial in seeds}) == len(seeds)
    assert (fractions[5:] <= 1).mean() > 0.9
    assert ((fractions > 0.85) & (fractions <= 1)).sum() >= 5
    assert fractions.min() < 0.2
    assert any(get_anchor_position(trial) for trial in trials)
    assert sum(1 for trial in trials if "fixed_params" not in trial.system_attrs) >= 7


def test_seeds_span_wide_range_without_limit(pretrained_name, labeled_directory):
    trials = simulate_search(create_objective(pretrained_name, labeled_directory), 8)
    latencies = [trial.value for trial in trials if get_seed_index(trial) is not None]
    assert max(latencies) > 5 * min(latencies)


def test_objective_seeds_filtered_sampler_and_keeps_enqueued_trials(
    pretrained_name, labeled_directory
):
    objective = create_objective(
        pretrained_name, labeled_directory, objectives=("score", "macs"), limits={"macs": 2e6}
    )
    study = optuna.create_study(directions=objective.directions, sampler=pn.FilteredSampler())
    study.enqueue_trial({"resolution": 48, "depth": 0.45})

    study.optimize(objective, 3)

    enqueued, *seeds = study.trials
    assert get_seed_index(enqueued) is None
    assert (enqueued.params["resolution"], enqueued.params["depth"]) == (48, 0.45)
    assert len(seeds) == 2
    for trial in seeds:
        assert get_seed_index(trial) is not None
        assert 1.2e6 < trial.user_attrs["macs"] <= 2e6


def test_warm_start_enqueues_stored_trials_with_widths_per_stage(
    pretrained_name, labeled_directory, tmp_path
):
    run_path = shutil.copytree(STORED_RUNS_DIRECTORY / "format-3-pretrained", tmp_path / "run")
    previous = load_previous_run(run_path, RunDirectory(tmp_path / "new")).results
    stored_values = previous.record.space.values
    space = pn.PretrainedSpace(
        pretrained_name, resolution=stored_values["resolution"], depth=stored_values["depth"]
    )
    objective = pn.Objective(space, labeled_directory, teacher="none")
    study = optuna.create_study()

    enqueue_previous_trials(study, objective.resolved, previous)

    enqueued = [space.from_params(trial.system_attrs["fixed_params"]) for trial in study.trials]
    assert previous.feasible
    for trial in previous.feasible:
        assert "stage1_width" in trial.params
        stored = pn.Architecture.from_dict(trial.architecture.to_dict())
        assert stored.blocks in [architecture.blocks for architecture in enqueued]
