import json
import re
import shutil
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

import optuna_probenas as pn
from optuna_probenas.report import importances
from optuna_probenas.report.dashboard import create_dashboard_server
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.browser import fetch_json, serve_dashboard

TIMEOUT_MS = 30_000


@pytest.fixture(scope="module")
def dashboard_url(finished_run, run_cli):
    process = run_cli("dashboard", finished_run.path, "--port", 0, wait=False)
    yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
    process.terminate()
    assert process.wait(30) == 0


def test_dashboard_marks_infeasible_trials(dashboard_url, results):
    detail = fetch_json(f"{dashboard_url}/api/studies/1")
    trials = detail["trials"]
    infeasible_numbers = {trial.number for trial in results.infeasible}
    assert infeasible_numbers
    assert {
        trial["number"] for trial in trials if max(trial["constraints"]) > 0
    } == infeasible_numbers
    assert {trial["number"] for trial in trials if "values" not in trial} == infeasible_numbers
    front_numbers = {trial.number for trial in results.front}
    assert {trial["number"] for trial in detail["best_trials"]} == front_numbers
    assert detail["objective_names"] == ["score", "latency_ms"]


def test_dashboard_renders_figures_and_infeasible_trials(page, dashboard_url, results):
    page.goto(f"{dashboard_url}/dashboard/studies/1")
    expect(page.get_by_text("Zero-cost score vs. Latency (ms)")).to_be_visible(timeout=TIMEOUT_MS)
    timeline_legend = page.locator("#graph-timeline .legendtext", has_text="Infeasible")
    expect(timeline_legend.first).to_be_visible()
    axis_type = "document.querySelector('#graph-pareto-front')?._fullLayout?.xaxis.type"
    assert page.wait_for_function(axis_type).json_value() == "linear"
    expect(page.locator("#graph-pareto-front .xtitle")).to_have_text("score")
    expect(page.locator("#graph-pareto-front .ytitle")).to_have_text("latency_ms")
    best_number = results.get_best_trial().number
    best_trials = page.locator(".MuiCard-root", has_text="Best Trial").last
    expect(best_trials).to_contain_text(
        re.compile(f"{best_number}.{{2,3}}Recommended for training")
    )

    page.set_viewport_size({"width": 1280, "height": 1600})
    page.goto(f"{dashboard_url}/dashboard/studies/1/trials?numbers={results.infeasible[0].number}")
    expect(page.get_by_text("infeasible macs").first).to_be_visible(timeout=TIMEOUT_MS)
    badges = page.locator("li .MuiChip-label")
    expect(badges.filter(has_text="Infeasible")).to_have_count(len(results.infeasible))
    expect(page.locator("li", has_text="Recommended")).to_contain_text(f"Trial {best_number}")

    page.goto(f"{dashboard_url}/dashboard/studies/1/smartSelection")
    state_cells = page.locator("td:nth-child(2)", has_text="Infeasible")
    expect(state_cells).to_have_count(len(results.infeasible), timeout=TIMEOUT_MS)


def test_contour_plot_shows_each_score_at_the_parameters_of_its_trial(page, dashboard_url, results):
    scored_trials = sorted(results.feasible, key=lambda trial: trial.number)
    assert results.infeasible[0].number < scored_trials[-1].number
    page.goto(f"{dashboard_url}/dashboard/studies/1/analytics")
    page.wait_for_function("document.querySelector('#graph-contour')?.data?.length")
    plot = page.locator("#graph-contour")
    contour, points, _ = plot.evaluate("plot => plot.data")
    x_name, y_name = plot.evaluate(
        "({layout}) => [layout.xaxis.title.text, layout.yaxis.title.text]"
    )

    positions = [(str(trial.params[x_name]), str(trial.params[y_name])) for trial in scored_trials]
    assert list(zip(points["x"], points["y"], strict=True)) == positions
    # Of the trials at one position, the plot shows the last.
    expected = dict(zip(positions, (trial.score for trial in scored_trials), strict=True))
    for (x, y), score in expected.items():
        assert contour["z"][contour["y"].index(y)][contour["x"].index(x)] == score


def test_compute_importances_matches_dashboard(dashboard_url, finished_run, monkeypatch):
    monkeypatch.setattr(importances, "MIN_TRIAL_COUNT", 2)
    computed = importances.compute_importances(RunDirectory(finished_run.path).load_study())
    response = fetch_json(f"{dashboard_url}/api/studies/1/param_importances")
    for actual, entries in zip(computed.values(), response["param_importances"], strict=True):
        expected = {entry["name"]: entry["importance"] for entry in entries}
        assert next(iter(actual.values())) == pytest.approx(max(expected.values()))
        assert actual == pytest.approx({name: expected[name] for name in actual})


def test_dashboard_keeps_front_and_recommendation_of_renamed_study(trained_run, tmp_path):
    run_directory = RunDirectory(shutil.copytree(trained_run.path, tmp_path / "run"))
    models_directory = run_directory.models_directory
    front = read_study_results(run_directory.load_study()).front
    with serve_dashboard(run_directory) as url:
        studies_url = f"{url}/api/studies"
        rename_request = urllib.request.Request(
            f"{studies_url}/1/rename",
            data=b'{"study_name": "new"}',
            headers={"Content-Type": "application/json"},
        )
        study_id = fetch_json(rename_request)["study_id"]
        detail = fetch_json(f"{studies_url}/{study_id}")

    assert detail["objective_names"] == ["score", "latency_ms"]
    assert {trial["number"] for trial in detail["best_trials"]} == {trial.number for trial in front}
    assert detail["plotly_graph_objects"][0]["id"] == "trained-front"
    traces = json.loads(detail["plotly_graph_objects"][0]["graph_object"])["data"]
    (recommended_trace,) = (trace for trace in traces if trace["name"] == "Recommended")
    trial_number = read_finalist_metadata(models_directory)[0].trial_number
    assert recommended_trace["text"][0].startswith(f"<b>Trial {trial_number}<")


def test_create_dashboard_server_rejects_port_in_use(finished_run):
    run_directory = RunDirectory(finished_run.path)
    storage = run_directory.open_storage()
    with (
        create_dashboard_server(storage, run_directory.models_directory, 0) as server,
        pytest.raises(pn.ProbeNASError, match="already in use.*--port 0"),
    ):
        create_dashboard_server(storage, run_directory.models_directory, server.server_port)


def test_dashboard_rejects_foreign_host_header(dashboard_url):
    request = urllib.request.Request(
        f"{dashboard_url}/api/studies", headers={"Host": "other.example"}
    )
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(request)
