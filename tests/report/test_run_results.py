"""The terminal, the report and the dashboard agree on the costs and on the recommendation."""

import json
import shlex
import shutil

import pytest

from optuna_probenas.report import terminal
from optuna_probenas.report.run_results import read_run_results
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import write_stopped_by_time
from tests.support.browser import fetch_json, serve_dashboard
from tests.support.constants import STORED_RUNS_DIRECTORY


@pytest.fixture
def run_directory(trained_run, tmp_path):
    return RunDirectory(shutil.copytree(trained_run.path, tmp_path / "run"))


def update_metadata(run_directory, trial_number, **fields):
    path = run_directory.models_directory / f"trial-{trial_number}/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def fetch_trial_entries(run_directory):
    with serve_dashboard(run_directory) as url:
        return fetch_json(f"{url}/api/studies/1")["trials"]


def test_trained_trial_has_the_costs_of_its_deployed_file_everywhere(
    run_directory, run_cli_in_process, capsys
):
    study = run_directory.load_study()
    run = read_run_results(study, run_directory.models_directory)
    trained_numbers = {metadata.trial_number for metadata in run.finalists}
    number = next(trial.number for trial in run.search.front if trial.number in trained_numbers)
    costs = {"latency_ms": 71.26, "latency_p95_ms": 81.41, "macs": 987_654}
    update_metadata(run_directory, number, precision="int8", weights_only=True, **costs)

    terminal.print_front(read_run_results(study, run_directory.models_directory))
    terminal.print_finalists(run_directory.models_directory)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    front_row, finalist_row = (" ".join(row) for row in rows if row[:1] == [str(number)])
    assert "71.260 81.410 987,654" in front_row
    assert front_row.endswith("trained int8 (weights only)")
    assert "71.260 81.410" in finalist_row
    assert "int8 (weights only)" in finalist_row

    run_cli_in_process("report", run_directory.path)
    report = run_directory.report_path.read_text()
    assert report.count(">71.260</td>") == 2
    assert report.count("Latency: 71.260 ms (p95 81.410 ms)") >= 3  # In each figure's tooltip.

    entry = fetch_trial_entries(run_directory)[number]
    attributes = {attribute["key"]: attribute["value"] for attribute in entry["user_attrs"]}
    assert entry["values"][1] == costs["latency_ms"]
    assert {name: float(attributes[name]) for name in costs} == costs
    assert run_directory.load_study().trials[number] == study.trials[number]


def test_latency_from_another_device_does_not_replace_that_of_the_search(run_directory):
    number = read_finalist_metadata(run_directory.models_directory)[0].trial_number
    update_metadata(run_directory, number, latency_ms=71.26, macs=987_654, timed_on_device=False)
    run = read_run_results(run_directory.load_study(), run_directory.models_directory)
    (trial,) = run.trials.get_trials([number])
    assert (
        trial.measurements.latency_ms == run.search.get_trials([number])[0].measurements.latency_ms
    )
    assert trial.measurements.macs == 987_654


def test_undertrained_model_is_not_recommended_anywhere(
    run_directory, labeled_directory, run_cli_in_process, page
):
    finalists = read_finalist_metadata(run_directory.models_directory)
    for metadata in finalists:
        training = metadata.training.replace(epochs_done=0.29).to_dict()
        update_metadata(run_directory, metadata.trial_number, training=training)

    _, stdout, _ = run_cli_in_process("report", run_directory.path)
    command = stdout.splitlines()[-1].removeprefix("Next: ")
    assert shlex.split(command)[:7] == [
        *("probenas", "train", str(run_directory.path), "--data", str(labeled_directory)),
        *("--trial", str(finalists[0].trial_number)),
    ]
    page.goto(run_directory.report_path.as_uri())
    assert "undertrained" in page.locator(".summary.problem .headline").text_content()
    assert page.locator(".summary pre").text_content() == command
    assert "recommended" not in page.locator("body").inner_text().lower()
    assert not page.locator(".recommended").count()

    entries = fetch_trial_entries(run_directory)
    labels = {entry["status"]["label"] for entry in entries if "status" in entry}
    assert labels == {"Infeasible", "Not deployable"}


def test_thin_search_is_reported_with_the_recommendation(run_cli_in_process, tmp_path, capsys):
    stored_run = STORED_RUNS_DIRECTORY / "classes-format-3"
    run_directory = RunDirectory(shutil.copytree(stored_run, tmp_path / "run"))
    study = run_directory.load_study()
    write_stopped_by_time(study, is_stopped=True)
    terminal.print_findings(read_run_results(study, run_directory.models_directory))
    assert capsys.readouterr().out.startswith("Warning: The search scored only")
    run_cli_in_process("report", run_directory.path)
    summary = run_directory.report_path.read_text().partition('<div class="summary')[2]
    assert "The search scored only" in summary.partition("</div>")[0]


def test_report_omits_home_directory(
    run_directory, run_cli_in_process, tmp_path_factory, monkeypatch
):
    home = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(run_directory.path)
    run_cli_in_process("report", ".")
    report = run_directory.report_path.read_text()
    assert str(home) not in report
    assert f"probenas train ~/{run_directory.path.relative_to(home)} --data ~/labeled" in report
