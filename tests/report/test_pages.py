"""The HTML reports, as a browser renders them."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import optuna_probenas as pn
from optuna_probenas.storage.finalists import read_finalist_metadata
from tests.support.constants import CLASS_NAMES, STORED_RUNS_DIRECTORY

SCREEN_WIDTHS = [1200, 380]


def open_report(page, path, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(path.as_uri())


def assert_no_horizontal_overflow(page, width):
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not page.locator(".scroll").evaluate_all(
        "elements => elements.some(element => element.scrollWidth > element.clientWidth)"
    )


@pytest.mark.parametrize("width", SCREEN_WIDTHS)
def test_search_report_renders_offline(page, finished_run, results, width):
    errors = []
    requested_urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))
    open_report(page, finished_run.path / "report.html", width)

    points = page.locator(".js-plotly-plot").first.locator(".scatterlayer .point")
    expect(points).to_have_count(len(results.feasible) + 1)  # With the recommendation's star.
    best_number = results.get_best_trial().number
    expect(page.locator(".summary")).to_contain_text(f"Train trial {best_number} ")
    expect(page.locator("#probing-tasks td")).to_have_count(6 * len(results.front))
    expect(page.get_by_text("Hypervolume by trial")).to_be_visible()
    expect(page.locator("#front tr")).to_have_count(1 + len(results.front))
    assert_no_horizontal_overflow(page, width)
    assert not errors
    assert len(requested_urls) == 1


@pytest.mark.parametrize("width", SCREEN_WIDTHS)
def test_training_report_shows_class_names_as_text(page, trained_run, width):
    open_report(page, trained_run.path / "report.html", width)
    finalists = read_finalist_metadata(trained_run.path / "models")
    recommended = finalists[0]

    expect(page.locator(".summary")).to_contain_text(f"Deploy trial {recommended.trial_number}.")
    expect(page.locator(".js-plotly-plot").first.locator(".point")).to_have_count(len(finalists))
    assert page.locator("#confusion-wide th.name").all_text_contents() == recommended.labels
    column_titles = page.locator("#confusion-wide th.column").all_text_contents()
    assert [title[:20] for title in column_titles] == [label[:20] for label in recommended.labels]
    assert sorted(page.locator("#classes td.name").all_text_contents()) == recommended.labels
    assert (trained_run.path / page.locator(".summary a").get_attribute("href")).is_file()
    assert not page.locator("img:not([src^='data:image/jpeg'])").count()
    assert_no_horizontal_overflow(page, width)


@pytest.mark.parametrize("width", SCREEN_WIDTHS)
def test_evaluation_report_shows_misclassified_images(
    page, bundle, new_image_directory, tmp_path, width
):
    pn.evaluate(bundle, new_image_directory, report=tmp_path / "test.html")
    open_report(page, tmp_path / "test.html", width)

    image_widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert image_widths == [192, 192]
    assert page.locator("#missed b").all_text_contents() == [CLASS_NAMES[0], CLASS_NAMES[1]] * 2
    assert_no_horizontal_overflow(page, width)


@pytest.mark.parametrize("width", [1200, 390])
def test_report_fits_fifty_long_class_names(page, trained_run, run_cli_in_process, tmp_path, width):
    run_path = shutil.copytree(trained_run.path, tmp_path / "run")
    trial_number = read_finalist_metadata(run_path / "models")[0].trial_number
    metadata_path = run_path / f"models/trial-{trial_number}/model.json"
    metadata = json.loads(metadata_path.read_text())
    metadata["labels"] = [
        f"a class with a name as long as a catalog's, {index}" for index in range(50)
    ]
    metadata["confusion"] = [[123] * 50] * 50
    metadata_path.write_text(json.dumps(metadata))

    status, _, stderr = run_cli_in_process("report", run_path)
    assert status == 0, stderr
    open_report(page, run_path / "report.html", width)
    expect(page.locator(".confusion table:visible")).to_have_count(1)
    column_titles = page.locator(".confusion th.column:visible").all_text_contents()
    assert column_titles == [f"…{index}" for index in range(len(column_titles))]
    assert_no_horizontal_overflow(page, width)


def test_one_trial_detector_report_fits_a_phone(page, run_cli_in_process, tmp_path):
    run_path = shutil.copytree(STORED_RUNS_DIRECTORY / "boxes-format-3", tmp_path / "run")
    metadata_path = run_path / "models/trial-0/model.json"
    metadata = json.loads(metadata_path.read_text())
    metadata["labels"] = [f"printed_circuit_board_defect_{label}" for label in metadata["labels"]]
    metadata_path.write_text(json.dumps(metadata))
    status, _, stderr = run_cli_in_process("report", run_path)
    assert status == 0, stderr
    open_report(page, run_path / "report.html", 390)

    titles = page.locator("#classes th:visible").all_text_contents()
    assert titles == ["Objects", "AP50 (95% CI)", "AP", "Recall", "Precision"]
    assert_no_horizontal_overflow(page, 390)

    chart = page.locator(".chart")  # One trial has no history to plot.
    expect(chart).to_have_count(1)
    chart.locator(".scatterlayer .point").first.hover(force=True)
    expect(chart.locator(".point-details")).to_contain_text("Trial 0")
    expect(chart.locator(".hovertext")).to_be_hidden()


def test_report_colors_trials_by_family(page, run_cli_in_process, tmp_path):
    space = "tests.support.toy_spaces:create_two_family_space"
    options = ("--trials", 12, "--estimator", "no_probes", "--out", tmp_path)
    status, _, stderr = run_cli_in_process("search", "--space", space, *options)
    assert status == 0, stderr

    page.goto((tmp_path / "report.html").as_uri())
    *family_traces, _ = page.locator(".js-plotly-plot").first.evaluate("plot => plot.data")
    family_colors = {
        (trace["name"].split(": ")[1], trace["marker"]["color"]) for trace in family_traces
    }
    assert sorted(family for family, _ in family_colors) == ["cnn", "toy"]
    assert len({color for _, color in family_colors}) == 2
