"""Errors that a user can cause end with one line, and damage no file."""

import contextlib
import sqlite3

import optuna
import pytest

from optuna_probenas.storage.run_directory import RunDirectory

TOY_SPACES = "tests.support.toy_spaces"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--trails", "3"], "No such option"),
        (["--space", "cnm"], "Did you mean 'cnn'"),
        (["--space", "nowhere:Space"], "No module named"),
        (["--space", "os:sep"], "not a subclass"),
        (["--sampler", "tpx"], "not one of"),
        (["--objectives", "score,latency"], "Did you mean 'latency_ms'"),
        (["--max-params", "lots"], "positive count"),
        (["--max-latency-ms", "nan"], "positive number"),
        (["--time", "0"], "positive duration"),
        (["--trials", "0"], "range"),
        (["--provider", "CUDA"], "Unknown ONNX Runtime provider"),
        (["--target", "pi@raspberry"], "must have the form ssh://"),
        (["--target", "ssh://-oProxyCommand=x"], "must have the form ssh://"),
        (["--precision", "int4"], "not one of"),
        (["--resolution", "96,big"], "not a valid integer"),
        (["--resolution", "8"], "at least 16"),
        (["--resolution", "64", "--space", f"{TOY_SPACES}:ToySpace"], "no hyperparameter called"),
        (["--input-shape", "96"], "such as 96x160"),
        (["--input-shape", "96x99999"], "from 16 to 4096"),
        (["--input-shape", "96x64", "--resolution", "64"], "not both"),
        (["--data", "nowhere"], "does not exist"),
        (["--data", "."], "no training images"),
    ],
)
def test_search_rejects_invalid_option_without_writing(
    run_cli_in_process, options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, _, stderr = run_cli_in_process("search", "--out", "run", *options)
    assert status != 0
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["export", "report", "dashboard"])
def test_command_requires_a_study(run_cli_in_process, command, tmp_path):
    _, _, stderr = run_cli_in_process(command, tmp_path)
    assert "holds no search" in stderr

    (tmp_path / "study.db").write_text("not a database, but long enough to be read as one")
    _, _, stderr = run_cli_in_process(command, tmp_path)
    assert "not a database" in stderr


def test_search_rejects_foreign_study(run_cli_in_process, tmp_path):
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/study.db")
    study.optimize(lambda trial: 1, n_trials=1)
    _, _, stderr = run_cli_in_process("search", "--out", tmp_path)
    assert "another program" in stderr


def test_search_preserves_foreign_database(run_cli_in_process, tmp_path):
    database_path = tmp_path / "study.db"
    with contextlib.closing(sqlite3.connect(database_path)) as connection:
        connection.execute("CREATE TABLE user_table (x)")
    content = database_path.read_bytes()
    _, _, stderr = run_cli_in_process("search", "--out", tmp_path)
    assert "another program" in stderr
    assert database_path.read_bytes() == content


def test_search_preserves_foreign_report(run_cli_in_process, tmp_path):
    (tmp_path / "report.html").write_text("user content")
    _, _, stderr = run_cli_in_process("search", "--out", tmp_path)
    assert "is not a report written by optuna-probenas" in stderr
    assert (tmp_path / "report.html").read_text() == "user content"


def test_search_rejects_changed_settings_before_any_trial(finished_run, run_cli_in_process):
    status, _, stderr = run_cli_in_process(*finished_run.arguments, "--threads", 2, "--trials", 20)
    assert status == 1
    assert "target threads was 1 and is now 2" in stderr
    assert "To warm-start a new run from this one: cd " in stderr
    assert " && probenas search " in stderr
    assert len(RunDirectory(finished_run.path).load_study().trials) == 14


def test_search_without_feasible_trial_names_smallest_violation(run_cli_in_process, tmp_path):
    status, _, stderr = run_cli_in_process(
        "search", "--trials", 12, "--sampler", "nsga2", "--max-params", 100, "--out", tmp_path
    )
    trials = RunDirectory(tmp_path).load_study().trials
    min_params = min(trial.user_attrs["params"] for trial in trials)
    assert status == 1
    assert f"params {min_params:,} against a limit of 100" in stderr
    assert "No candidate is feasible" in (tmp_path / "report.html").read_text()


def test_search_stops_if_all_trials_fail(run_cli_in_process, tmp_path):
    space = f"{TOY_SPACES}:create_failing_space"
    status, _, stderr = run_cli_in_process("search", "--space", space, "--out", tmp_path)
    assert status == 1
    assert "all failed. MemoryError" in stderr


def test_search_reports_time_budget_too_short_for_a_trial(run_cli_in_process, tmp_path):
    options = ("--space", f"{TOY_SPACES}:create_small_cnn_space", "--trials", 10**6, "--time", "2s")
    status, stdout, stderr = run_cli_in_process("search", *options, "--out", tmp_path)
    assert status == 1
    assert stderr.endswith("No trial has finished. Give the search more time.\n")
    assert "Report:" in stdout
    assert RunDirectory(tmp_path).load_study().trials == []


def test_incompatible_torchvision_is_not_a_trial_failure(run_cli, tmp_path, monkeypatch):
    (tmp_path / "torchvision").mkdir()
    (tmp_path / "torchvision" / "__init__.py").write_text(
        "raise RuntimeError('operator torchvision::nms does not exist')"
    )
    (tmp_path / "custom_space.py").write_text("import timm")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for space in ("custom_space:Space", f"{TOY_SPACES}:create_timm_importing_space"):
        result = run_cli("search", "--space", space, "--out", tmp_path / "run")
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        assert "does not work with torch" in result.stderr.splitlines()[-1]
    trials = RunDirectory(tmp_path / "run").load_study().trials
    assert not any("failure" in trial.user_attrs for trial in trials)
