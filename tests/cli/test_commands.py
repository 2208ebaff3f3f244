"""Successful commands, and the suggestion that each ends with."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from optuna.trial import TrialState

from optuna_probenas.cli.next_command import format_warm_start_command
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.constants import TESTS_DIRECTORY


def parse_next_command(stdout):
    return shlex.split(stdout.splitlines()[-1].removeprefix("Next: "))


def get_option_value(arguments, option):
    return str(arguments[arguments.index(option) + 1])


def test_search_prints_progress_and_pareto_front(finished_run):
    result = finished_run.result
    assert "14/14 trials" in result.stderr
    assert "remaining" in result.stderr
    assert "Warning" not in result.stderr
    assert "Latency (ms)" in result.stdout
    assert "infeasible" in result.stdout
    trials = RunDirectory(finished_run.path).load_study().trials
    assert [trial.state for trial in trials] == [TrialState.COMPLETE] * 14


def test_search_resumes_moved_run_without_repeating_trials(
    finished_run, run_cli_in_process, tmp_path
):
    run_path = shutil.copytree(finished_run.path, tmp_path / "moved")
    options = ("--out", run_path, "--trials", 17, "--workers", 1)
    status, _, stderr = run_cli_in_process(*finished_run.arguments, *options)
    assert status == 0, stderr
    trials = RunDirectory(run_path).load_study().trials
    assert len({str(trial.params) for trial in trials}) == len(trials) == 17


def test_export_and_report_rebuild_files_from_study(finished_run, run_cli_in_process, tmp_path):
    shutil.copy(finished_run.path / "study.db", tmp_path)
    for command in ("export", "report"):
        status, _, stderr = run_cli_in_process(command, tmp_path)
        assert status == 0, stderr
    for path in (finished_run.path / "front").iterdir():
        assert (tmp_path / "front" / path.name).stat().st_size == path.stat().st_size
    assert "Pareto front" in (tmp_path / "report.html").read_text()


def test_search_suggests_train(finished_run):
    data = get_option_value(finished_run.arguments, "--data")
    space = get_option_value(finished_run.arguments, "--space")
    expected = [
        *("cd", str(TESTS_DIRECTORY.parent), "&&"),  # The space is imported from that directory.
        *("probenas", "train", str(finished_run.path), "--data", data, "--space", space),
    ]
    assert parse_next_command(finished_run.result.stdout) == expected


@pytest.mark.parametrize("command", ["export", "report", "measure"])
def test_command_on_untrained_run_suggests_train(
    command, finished_run, run_cli_in_process, tmp_path
):
    shutil.copy(finished_run.path / "study.db", tmp_path)
    _, stdout, _ = run_cli_in_process(command, tmp_path)
    assert parse_next_command(stdout)[:3] == ["probenas", "train", str(tmp_path)]


def test_command_on_trained_run_suggests_predict(trained_run, run_cli_in_process, monkeypatch):
    _, script_path, image_path = parse_next_command(trained_run.result.stdout)
    subprocess.run([sys.executable, script_path, image_path], capture_output=True, check=True)
    monkeypatch.chdir(trained_run.path)
    _, stdout, _ = run_cli_in_process("report", ".")
    assert parse_next_command(stdout) == ["python", script_path, "IMAGE"]


def test_format_warm_start_command_replaces_out_and_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("-run-2").mkdir()
    arguments = ["run", "--out=-run", "--data", "my images", "--from", "first"]
    command = format_warm_start_command(arguments, Path("-run"))
    assert shlex.split(command) == [
        *("cd", str(tmp_path), "&&", "probenas", "run", "--data", "my images"),
        *("--from", str(tmp_path / "-run"), "--out", str(tmp_path / "-run-3")),
    ]
