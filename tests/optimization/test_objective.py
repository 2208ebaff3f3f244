import math
import pickle
import shutil

import optuna
import pytest
from optuna.samplers import NSGAIISampler, RandomSampler, TPESampler
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.hardware.metrics import get_metric_names
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator
from optuna_probenas.samplers.factory import create_sampler
from optuna_probenas.storage.ownership import set_trial_owner
from optuna_probenas.storage.results import read_study_results
from tests.optimization.helpers import run_study
from tests.support.toy_spaces import ToySpace


def test_objective_stores_every_measurement(small_space, image_directory, tmp_path):
    objective = pn.Objective(small_space, image_directory)
    (trial,) = run_study(objective, 1, storage=f"sqlite:///{tmp_path}/study.db").trials
    stored = trial.user_attrs
    assert trial.values == [stored["score"], stored["latency_ms"]]
    assert all(math.isfinite(stored[name]) for name in get_metric_names())
    assert {task.name for task in PROBING_TASKS} <= set(stored["signals"])
    architecture = pn.Architecture.from_dict(stored["architecture"])
    backbone = architecture.build(seed=0).backbone
    scores = pn.score([backbone], image_directory, input_size=architecture.input_size)
    assert scores == [stored["score"]]


@pytest.mark.parametrize("objective_count", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "create_optuna_sampler",
    [
        lambda: RandomSampler(0),
        lambda: TPESampler(seed=0, n_startup_trials=4),
        lambda: NSGAIISampler(seed=0, population_size=4),
    ],
    ids=["random", "tpe", "nsga2"],
)
def test_optuna_samplers_respect_limits(create_optuna_sampler, objective_count):
    names = ("score", "params", "latency_p95_ms", "size_bytes")[:objective_count]
    limits = {"params": 7000, "latency_ms": 1000}
    objective = pn.Objective(ToySpace(), objectives=names, limits=limits, estimator="params")
    study = run_study(objective, 10, sampler=create_optuna_sampler())
    assert study.metric_names == list(names)
    assert study.best_trials
    assert all(trial.user_attrs["params"] <= 7000 for trial in study.best_trials)
    results = read_study_results(study)
    assert results.infeasible
    expected = {trial.number for trial in study.best_trials if "repeat_of" not in trial.user_attrs}
    assert {trial.number for trial in results.front} == expected


@pytest.mark.parametrize(
    ("limits", "expected_stages"),
    [
        ({"params": 1}, set()),
        ({"macs": 1}, set()),
        ({"size_bytes": 1}, {"building", "export"}),
        ({"latency_ms": 1e-6}, {"building", "export", "timing"}),
        ({"latency_p95_ms": 1e-6}, {"building", "export", "timing"}),
    ],
)
def test_violated_limit_skips_later_stages(cnn_space, limits, expected_stages):
    study = run_study(pn.Objective(cnn_space, limits=limits), 1)
    (trial,) = study.trials
    (metric_name,) = limits
    assert set(trial.user_attrs["seconds"]) == expected_stages
    assert "score" not in trial.user_attrs
    assert trial.constraints[metric_name] > 0
    assert trial.values == [-math.inf, math.inf]
    assert study.best_trials == []
    assert "is trial 0" in read_study_results(study).explain_empty_front()


def test_score_limit_is_lower_bound():
    objective = pn.Objective(ToySpace(), limits={"score": 7000}, estimator="params")
    trials = run_study(objective, 6).trials
    cases = {(trial.constraints["score"] > 0, trial.user_attrs["score"] < 7000) for trial in trials}
    assert cases == {(True, True), (False, False)}


def test_sampler_learns_from_unscored_infeasible_trials():
    limits = {"params": 900}  # About 6% of the space is feasible.
    objective = pn.Objective(ToySpace(), objectives=["score"], limits=limits, estimator="params")
    sampler = create_sampler("tpe", n_trials=40, seed=0, first_trial_number=0)
    later_trials = run_study(objective, 40, sampler=sampler).trials[20:]
    narrow_trials = [trial for trial in later_trials if trial.params["width"] < 50]
    assert len(narrow_trials) >= 12  # Random sampling would give 5.


def test_equal_architectures_are_evaluated_once():
    first, second = run_study(pn.Objective(ToySpace(width=8)), 2).trials
    assert second.values == first.values
    assert second.user_attrs["repeat_of"] == 0
    assert "seconds" not in second.user_attrs


def test_filtered_sampler_skips_params_of_already_tried_architectures():
    space = pn.CNNSpace(
        resolution=32,
        width_multiplier=0.5,
        stem_channels=16,
        blocks=1,
        expansion=3,
        kernel_size=3,
        channels=(16, 24, 32, 48, 64, 96),
    )
    objective = pn.Objective(space, limits={"params": 1})  # No model is built.
    study = run_study(objective, 30, sampler=pn.FilteredSampler(seed=0))
    assert not any("repeat_of" in trial.user_attrs for trial in study.trials[1:])


def test_resumed_study_finds_its_subset_in_larger_dataset(labeled_directory, tmp_path):
    dataset = shutil.copytree(labeled_directory, tmp_path / "images")
    study = run_study(pn.Objective(ToySpace(), dataset), 1)
    for class_directory in dataset.iterdir():
        Image.open(class_directory / "0.png").rotate(90).save(class_directory / "new.jpg")
        (class_directory / "1.png").rename(class_directory / "renamed.png")
    study.enqueue_trial({"width": 77})
    study.optimize(pn.Objective(ToySpace(), dataset), n_trials=1)
    architecture = pn.Architecture.from_dict(study.trials[1].user_attrs["architecture"])
    scores = pn.score([architecture.backbone()], labeled_directory, input_size=32)
    assert scores == study.trials[1].values[:1]

    for path in dataset.glob("*/2*.png"):
        path.unlink()
    with pytest.raises(pn.ProbeNASError, match="lacks some that the search used"):
        study.optimize(pn.Objective(ToySpace(), dataset), n_trials=1)


def test_threads_and_pickling_do_not_change_scores(cnn_space):
    objective = pn.Objective(cnn_space)
    evaluator = Evaluator(resolved=pickle.loads(pickle.dumps(objective)).resolved)
    for trial in run_study(objective, 2, n_jobs=2).trials:
        architecture = pn.Architecture.from_dict(trial.user_attrs["architecture"])
        measurements = evaluator(EvaluationJob(architecture=architecture))
        assert measurements.score == pytest.approx(trial.user_attrs["score"], abs=1e-3)


def test_objective_fails_trial_of_dead_process(cnn_space):
    objective = pn.Objective(cnn_space, limits={"macs": 1})
    study = optuna.create_study(directions=objective.directions)
    orphaned_trial = study.ask()
    live_trial = study.ask()
    set_trial_owner(live_trial, has_heartbeat=False)
    orphaned_trial.set_user_attr("process", live_trial.user_attrs["process"] | {"started": 0})
    study.optimize(objective, n_trials=1)
    assert [trial.state.name for trial in study.trials] == ["FAIL", "RUNNING", "COMPLETE"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"space": ToySpace(width=(4, 8))}, "space values width"),
        ({"seed": 1}, "recipe seed"),
        ({"estimator": "macs"}, "recipe estimator"),
        ({"data": None}, "images differ"),
        ({"input_shape": (32, 48)}, "input shape"),
        ({"target": pn.Target(threads=2)}, "target threads"),
        ({"objectives": ("score", "macs")}, "objectives"),
        ({"limits": {"macs": 5}}, "limits macs"),
        ({"objectives": ("macs", "score")}, "directions"),
    ],
)
def test_objective_rejects_study_with_other_settings(image_directory, change, message):
    arguments = {"space": ToySpace(), "data": image_directory, "estimator": "params"}
    study = run_study(pn.Objective(**arguments), 1)
    assert study.user_attrs["probenas"]["format"] == 3
    with pytest.raises(pn.ProbeNASError, match=message):
        study.optimize(pn.Objective(**arguments | change), n_trials=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": pn.CNNSpace}, "must be a Space"),
        ({"limits": {"latency": 3}}, "Did you mean 'latency_ms'"),
        ({"limits": {"macs": 0}}, "positive"),
        ({"limits": {"macs": "1M"}}, "positive"),
        ({"objectives": ("score", "flops")}, "Unknown objective"),
        ({"objectives": ("score", "score")}, "different metrics"),
        ({"objectives": get_metric_names()}, "1 to 4"),
        ({"estimator": "nwt"}, "Did you mean 'nwot'"),
        ({"device": "tpu"}, "Unknown device"),
    ],
)
def test_objective_rejects_invalid_arguments(arguments, message):
    with pytest.raises(pn.ProbeNASError, match=message):
        pn.Objective(**{"space": pn.CNNSpace()} | arguments)
