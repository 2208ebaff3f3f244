"""Signals, crashing candidates and full disks."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from optuna.trial import TrialState

from optuna_probenas.storage.ownership import get_running_trials
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import count_complete_trials
from tests.optimization.helpers import TOY_SEARCH, TOY_SPACES, get_owned_trials
from tests.support.servers import wait_until

READ_ONLY_INSTALL_SCRIPT = """
import getpass, pwd
from numba.core import caching
getpass.getuser = pwd.getpwuid = None
caching.CacheImpl._locator_classes = []
from optuna_probenas.utils.machine_lock import compute_lock
with compute_lock():
    import optuna_probenas.ops.scan.cpu_kernels, optuna_probenas.ops.depthwise
"""


def find_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "popen_loky" in str(child.cmdline())]


def interrupt_trial(process, study, signal_number, *, blocking_file, completed_count):
    """Wait for more than `completed_count` trials, then send the signal during another one."""
    wait_until(lambda: count_complete_trials(study) > completed_count)
    blocking_file.touch()
    wait_until(lambda: get_owned_trials(study))
    (worker,) = find_workers(process)
    if signal_number == signal.SIGINT:
        os.killpg(process.pid, signal_number)  # A terminal sends Ctrl-C to the process group.
    else:
        os.kill(process.pid, signal_number)
    _, stderr = process.communicate(timeout=60)
    assert "Traceback" not in stderr
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie")
    blocking_file.unlink()


def read_run_contents(path):
    files = [file for file in path.rglob("*") if file.is_file()]
    contents = {file: file.read_bytes() for file in files if not file.name.startswith("study.db")}
    return contents, RunDirectory(path).load_study().trials


def test_search_resumes_after_signals(run_cli, run_cli_in_process, tmp_path, blocking_file):
    command = (*TOY_SEARCH, "--trials", 60, "--workers", 1, "--out", tmp_path)
    completed = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        process = run_cli(*command, wait=False, start_new_session=True)
        study = wait_until(RunDirectory(tmp_path).load_study)
        interrupt_trial(
            process,
            study,
            signal_number,
            blocking_file=blocking_file,
            completed_count=len(completed),
        )
        assert all(trial in study.trials for trial in completed)
        completed = study.get_trials(states=[TrialState.COMPLETE])

    status, _, _ = run_cli_in_process(*command, "--trials", len(completed) + 2)
    assert status == 0
    final_trials = study.get_trials(states=[TrialState.COMPLETE])
    assert final_trials[: len(completed)] == completed
    assert len(final_trials) == len(completed) + 2
    assert not get_running_trials(study)
    assert not any("failure" in trial.user_attrs for trial in final_trials)


def test_crashing_candidate_fails_only_its_trial(run_forked_cli, tmp_path):
    space = f"{TOY_SPACES}:create_faulty_space"
    result = run_forked_cli(
        "search", "--space", space, "--sampler", "random", "--trials", 20, "--out", tmp_path
    )
    assert result.returncode == 0
    assert "1 Pareto-optimal, 3 failed" in result.stdout
    trials = RunDirectory(tmp_path).load_study().trials
    evaluated = [trial for trial in trials if "repeat_of" not in trial.user_attrs]
    assert len(evaluated) == 4
    assert {trial.params["fault"]: trial.user_attrs.get("failure") for trial in evaluated} == {
        "none": None,
        "crash": "The worker process ended with signal SIGABRT.",
        "kill": "The worker process ended with signal SIGKILL twice, probably for lack of memory.",
        "raise": "MemoryError: <b>too large</b>",
    }
    assert "&lt;b&gt;too large" in (tmp_path / "report.html").read_text()


def test_timeout_is_recorded_and_not_retried(run_cli_in_process, tmp_path):
    run_cli_in_process(
        "search",
        *("--space", f"{TOY_SPACES}:create_hanging_space"),
        *("--trials", 3),
        *("--workers", 1),
        *("--trial-timeout", 1),
        *("--out", tmp_path),
    )
    trials = RunDirectory(tmp_path).load_study().trials
    assert [trial.user_attrs["failure"] for trial in trials] == ["Timed out: no result in 1 s."] * 3
    assert [trial.user_attrs.get("repeat_of") for trial in trials] == [None, 0, 0]


def test_read_only_install_works_without_home_directory_or_user_name(tmp_path):
    command = [sys.executable, "-c", READ_ONLY_INSTALL_SCRIPT]
    subprocess.run(command, check=True, env={"TMPDIR": str(tmp_path)})


def test_externally_killed_worker_does_not_fail_candidate(run_cli, tmp_path, blocking_file):
    blocking_file.touch()
    process = run_cli(*TOY_SEARCH, "--trials", 1, "--out", tmp_path, wait=False)
    wait_until(lambda: get_owned_trials(RunDirectory(tmp_path).load_study()))
    find_workers(process)[0].kill()
    blocking_file.unlink()
    assert process.wait(120) == 0
    assert "score" in RunDirectory(tmp_path).load_study().trials[0].user_attrs


@pytest.mark.parametrize("command", ["search", "export", "report", "train"])
def test_full_disk_leaves_run_unchanged(
    trained_run, finished_run, run_cli_in_process, tmp_path, command
):
    path = shutil.copytree(trained_run.path, tmp_path / "run")
    arguments = {
        "search": (*finished_run.arguments[1:], "--out", path, "--trials", 30),
        "export": (path,),
        "report": (path,),
        "train": (path, *trained_run.arguments, "--epochs", 1),
    }
    expected_contents = read_run_contents(path)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, hard_limit))
    try:
        status, _, stderr = run_cli_in_process(command, *arguments[command])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert status == 1
    assert stderr.splitlines()[-1].startswith("Error: Cannot ")
    assert read_run_contents(path) == expected_contents


def test_invalid_output_directory_gives_one_line_error(run_cli_in_process, tmp_path):
    (tmp_path / "file").write_text("user data")
    status, _, stderr = run_cli_in_process(*TOY_SEARCH, "--out", tmp_path / "file" / "run")
    assert status == 1
    assert "Not a directory" in stderr
    assert stderr.count("\n") == 1


def test_suppressed_interrupt_is_raised_again(run_cli, tmp_path):
    result = run_cli("search", "--space", f"{TOY_SPACES}:ignore_first_sigterm", "--out", tmp_path)
    assert result.returncode == 130
    assert "Traceback" not in result.stderr
