"""Warm-starting a search from a previous run, with `from_run` or `--from`."""

import logging
import os
import shlex
import shutil

import pytest

import optuna_probenas as pn
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.constants import STORED_RUNS_DIRECTORY
from tests.support.toy_spaces import ToySpace

TOY_OPTIONS = {"space": ToySpace(), "sampler": "random", "estimator": "params", "teacher": None}


@pytest.fixture(scope="module")
def previous_run(tmp_path_factory, labeled_directory):
    path = tmp_path_factory.mktemp("previous")
    limits = {"params": 6000}
    study = pn.search(out=path, data=labeled_directory, trials=6, limits=limits, **TOY_OPTIONS)
    assert 0 < len(read_study_results(study).infeasible) < 5
    return path


def read_run_results(path):
    return read_study_results(RunDirectory(path).load_study())


def get_attributes_by_width(study):
    measured_trials = [trial for trial in study.trials if "params" in trial.user_attrs]
    return {trial.params["width"]: trial.user_attrs for trial in measured_trials}


def test_search_with_looser_limit_measures_only_infeasible_trials(
    previous_run, labeled_directory, tmp_path
):
    previous = read_run_results(previous_run)
    options = TOY_OPTIONS | {"out": tmp_path, "data": labeled_directory, "from_run": previous_run}
    attributes = get_attributes_by_width(pn.search(trials=len(previous.feasible), **options))
    for trial in previous.feasible:
        expected = trial.measurements.to_dict()
        for name in ("latency_ms", "score", "seconds"):
            assert attributes[trial.params["width"]][name] == expected[name]

    attributes = get_attributes_by_width(pn.search(trials=6, **options))
    for trial in previous.infeasible:
        assert "score" in attributes[trial.params["width"]]
    assert len(attributes) == 6
    assert len(pn.search(trials=6, **options).trials) == 6


@pytest.mark.parametrize(
    ("changes", "remeasured", "reused"),
    [
        ({"estimator": "macs"}, "score", "latency_ms"),
        ({"target": pn.Target(precision="int8")}, "latency_ms", "score"),
    ],
)
def test_search_remeasures_only_metrics_that_a_change_affects(
    previous_run, labeled_directory, tmp_path, changes, remeasured, reused
):
    best_trial = read_run_results(previous_run).get_best_trial()
    options = TOY_OPTIONS | changes
    study = pn.search(
        out=tmp_path, data=labeled_directory, trials=1, from_run=previous_run, **options
    )
    trial = study.trials[0]
    assert trial.params == best_trial.params
    assert reused in trial.user_attrs["earlier"]
    assert remeasured not in trial.user_attrs["earlier"]
    assert trial.user_attrs[reused] == best_trial.get_metric(reused)
    assert trial.user_attrs[remeasured] != best_trial.get_metric(remeasured)


def test_search_on_other_dataset_reuses_only_params(previous_run, image_directory, tmp_path):
    best_trial = read_run_results(previous_run).get_best_trial()
    study = pn.search(
        out=tmp_path, data=image_directory, trials=1, from_run=previous_run, **TOY_OPTIONS
    )
    trial = study.trials[0]
    assert trial.params == best_trial.params
    assert not trial.user_attrs["earlier"]
    assert trial.user_attrs["params"] > best_trial.get_metric("params")


def test_search_skips_previous_trials_outside_space(previous_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="optuna_probenas")
    options = TOY_OPTIONS | {"space": ToySpace(width=300)}
    pn.search(out=tmp_path, trials=1, from_run=previous_run, **options)
    assert "Warm start: 0 of 6" in caplog.text


@pytest.mark.parametrize(("name", "message"), [(".", "from itself"), ("empty", "holds no search")])
def test_search_rejects_invalid_previous_run(tmp_path, name, message):
    with pytest.raises(pn.ProbeNASError, match=message):
        pn.search(out=tmp_path, from_run=tmp_path / name, **TOY_OPTIONS)


@pytest.mark.parametrize("name", ["format-1", "format-3"])
def test_search_reuses_params_of_study_that_cannot_resume(name, tmp_path):
    path = shutil.copytree(STORED_RUNS_DIRECTORY / name, tmp_path / "previous")
    previous = read_run_results(path)
    space = pn.CNNSpace(**previous.record.space.values)
    trial = pn.search(space, tmp_path / "new", trials=1, from_run=path).trials[0]
    assert trial.params == previous.front[-1].params
    assert "score" not in trial.user_attrs["earlier"]


def test_resume_error_suggests_working_warm_start_command(
    finished_run, run_cli_in_process, tmp_path
):
    path = shutil.copytree(finished_run.path, tmp_path / "run")
    arguments = [path if value == finished_run.path else value for value in finished_run.arguments]
    status, _, stderr = run_cli_in_process(*arguments, "--max-macs", "1.4M")
    assert status == 1
    assert "limits macs was" in stderr

    # A custom space is imported from the working directory, so the command changes to it first.
    words = shlex.split(stderr.rpartition("from this one: ")[2])
    assert words[:4] == ["cd", os.getcwd(), "&&", "probenas"]
    command = words[4:]
    status, stdout, _ = run_cli_in_process(*command)
    assert status == 0
    assert "Warm start" in stdout
    previous_trials = read_run_results(path).feasible
    expected_scores = {trial.score for trial in previous_trials if trial.measurements.macs <= 1.4e6}
    scores = {trial.score for trial in read_run_results(tmp_path / "run-2").feasible}
    assert expected_scores <= scores
