"""Several searches of one study, in SQLite and in PostgreSQL."""

import os
import re
import signal
import sys
import urllib.request

import pytest
from optuna.trial import TrialState

from optuna_probenas.hardware.target import Target
from optuna_probenas.storage import rdb
from optuna_probenas.storage.ownership import get_running_trials
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import count_complete_trials
from tests.optimization.helpers import TOY_SEARCH, get_owned_trials
from tests.support.forked_workers import ForkedCommand
from tests.support.servers import PASSWORD, find_free_port, wait_until

ADDRESS_PATTERN = r"(http://127\.0\.0\.1:\d+)\D"


def assert_exits_cleanly(command):
    result = command.wait()
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert not re.search(f"Traceback|Warning|{PASSWORD}", output), output


def poll_until_exit(url, commands):
    """Request `url` every second while `commands` run. A failed request gives None."""
    responses = []

    def poll():
        responses.append(None)
        responses[-1] = urllib.request.urlopen(url).read()
        return not any(command.process.is_alive() for command in commands)

    wait_until(poll, timeout=200, interval=1)
    return responses


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_three_searches_share_study_while_dashboard_polls(database, request, tmp_path):
    if database == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
        storage_options = ("--storage", url)
        directories = [tmp_path / f"machine {index}" for index in range(3)]
    else:
        url = None
        storage_options = ()
        directories = [tmp_path] * 3
    command = (*TOY_SEARCH, "--trials", 15, "--workers", 1, *storage_options)
    searches = [ForkedCommand(*command, "--out", directory) for directory in directories]
    # Leave the creation of the tables to the searches. The first output comes after it.
    wait_until(searches[0].read_stderr)
    study = wait_until(RunDirectory(directories[0], url).load_study)
    dashboard = ForkedCommand("dashboard", directories[0], *storage_options, "--port", 0)
    try:
        address = wait_until(lambda: re.search(ADDRESS_PATTERN, dashboard.read_stdout()))[1]
        responses = poll_until_exit(f"{address}/api/studies/{study._study_id}", searches)
    finally:
        dashboard.process.terminate()

    for search in searches:
        assert_exits_cleanly(search)
    assert all(body and PASSWORD.encode() not in body for body in responses)
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE}
    assert 15 <= count_complete_trials(study) <= (17 if url else 15)
    assert len({trial.params["width"] for trial in study.trials}) >= 11  # The seeds differ.
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_trial_of_suspended_search_is_recovered_and_search_continues(
    run_cli_in_process, postgres, tmp_path, blocking_file, monkeypatch
):
    url = postgres.create_database()
    command = (*TOY_SEARCH, "--trials", 2, "--workers", 1, "--storage", url, "--out", tmp_path)
    blocking_file.touch()
    suspended = ForkedCommand(*command)
    study = wait_until(RunDirectory(tmp_path, url).load_study)
    (stale_trial,) = wait_until(
        lambda: [trial for trial in get_owned_trials(study) if len(trial.params) == 2]
    )
    os.kill(suspended.process.pid, signal.SIGSTOP)
    blocking_file.unlink()
    monkeypatch.setattr(rdb, "HEARTBEAT_GRACE_SECONDS", 4)
    try:
        status, _, _ = run_cli_in_process(*command)
        assert status == 0
    finally:
        os.kill(suspended.process.pid, signal.SIGCONT)
    assert_exits_cleanly(suspended)
    assert [trial.state.name for trial in study.trials] == ["FAIL", "COMPLETE", "COMPLETE"]
    assert stale_trial.params in [trial.params for trial in study.trials[1:]]


def test_search_survives_database_restart(run_cli_in_process, postgres, tmp_path, blocking_file):
    url = postgres.create_database()
    storage_options = ("--storage", url, "--study", "custom")
    blocking_file.touch()
    search = ForkedCommand(
        *TOY_SEARCH, "--trials", 4, "--workers", 1, *storage_options, "--out", tmp_path
    )
    study = wait_until(RunDirectory(tmp_path, url, "custom").load_study)
    wait_until(lambda: get_owned_trials(study))
    postgres.stop()
    try:
        blocking_file.unlink()
        wait_until(lambda: "does not respond" in search.read_stderr())
    finally:
        postgres.start()
    assert_exits_cleanly(search)
    assert count_complete_trials(study) == 4
    assert not get_running_trials(study)
    for command in ("export", "report"):
        status, _, _ = run_cli_in_process(command, tmp_path / "other", *storage_options)
        assert status == 0
    assert (tmp_path / "other" / "front" / "front.json").exists()
    assert not (tmp_path / "study.db").exists()


def test_search_rejects_study_of_different_device(finished_run, run_cli_in_process, monkeypatch):
    describe = Target.describe
    monkeypatch.setattr(
        Target, "describe", lambda self: describe(self).replace(device="Cortex-A72")
    )
    status, _, stderr = run_cli_in_process(*finished_run.arguments, "--trials", 20)
    assert status == 1
    assert re.search("target device was .* and is now 'Cortex-A72'", stderr)


def test_missing_driver_error_names_extra(run_cli_in_process, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    url = f"postgresql://127.0.0.1:{find_free_port()}/none"
    _, _, stderr = run_cli_in_process("report", tmp_path, "--storage", url)
    assert ".[postgres]" in stderr


def test_storage_errors_hide_password(run_cli_in_process, postgres, tmp_path):
    url = postgres.create_database()
    closed_url = url.replace(f":{postgres.port}/", f":{find_free_port()}/")
    for arguments, message in (
        (["--storage", url], "no search"),
        (["--storage", url + "x"], "does not exist"),
        (["--storage", url.replace("tester", "unknown")], "authentication failed"),
        (["--storage", closed_url], "refused"),
        (["--storage", url.replace("://", ":/")], "must be a URL"),
        (["--storage", url.replace("tester:", "tester:a@")], "%40"),
        (["--storage", url.replace("postgresql", "postgress")], "postgress"),
        ([url], "unexpected extra argument"),
    ):
        status, stdout, stderr = run_cli_in_process("report", tmp_path, *arguments)
        assert status != 0
        assert message in stderr
        assert PASSWORD not in stdout + stderr
