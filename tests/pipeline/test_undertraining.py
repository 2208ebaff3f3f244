"""Models that are kept but not recommended, and the command that finishes them."""

import json
import shlex
import shutil

import pytest

import optuna_probenas as pn
from optuna_probenas.pipeline.findings import get_finishing_arguments
from optuna_probenas.pipeline.ranking import rank_finalists
from optuna_probenas.schemas.selection import FinalistIndex
from optuna_probenas.storage.bundles import describe_problem, read_model_metadata
from optuna_probenas.storage.finalists import read_finalist_metadata, write_finalist_index
from optuna_probenas.tasks.registry import get_task_descriptor
from tests.pipeline.helpers import read_stored_metadata
from tests.support.constants import STORED_RUNS_DIRECTORY
from tests.support.toy_spaces import ToySpace


def shorten_training(metadata, epochs_done):
    return metadata.replace(training=metadata.training.replace(epochs_done=epochs_done))


def replace_recalls(metadata, recalls):
    records = metadata.extras["by_class"]
    by_class = [
        record | {"recall": recall} for record, recall in zip(records, recalls, strict=True)
    ]
    return metadata.merge({"by_class": by_class})


@pytest.mark.parametrize(
    ("task", "fine_tuning", "image_count", "class_count", "epochs_done", "epochs", "expected"),
    [
        pytest.param("classify", True, 1300, 6, 0.29, 60, False, id="busy machine"),
        pytest.param("classify", True, 1500, 6, 1.5, 60, False, id="under two epochs"),
        pytest.param("classify", True, 1500, 6, 8, 60, True, id="ten minutes"),
        pytest.param("classify", True, 174, 3, 7, 60, True, id="small dataset"),
        pytest.param("classify", True, 174, 3, 3, 60, False, id="small dataset, three epochs"),
        pytest.param("classify", True, 1020, 102, 7, 60, True, id="many classes"),
        pytest.param("classify", True, 1020, 102, 3.5, 60, False, id="few samples per class"),
        pytest.param("classify", True, 20_000, 10, 0.5, 12, True, id="large dataset"),
        pytest.param("classify", True, 100, 3, 1, 1, True, id="requested epoch is complete"),
        pytest.param("classify", True, 100, 3, 0.5, 1, False, id="requested epoch is shortened"),
        pytest.param("classify", False, 1500, 6, 8, 67, False, id="random weights"),
        pytest.param("classify", False, 174, 3, 40, 200, True, id="random weights, small dataset"),
        pytest.param("detect", True, 205, 3, 10, 150, True, id="detector"),
        pytest.param("detect", True, 205, 3, 2, 150, False, id="detector, two epochs"),
        pytest.param("segment", False, 205, 3, 10, 293, False, id="segmenter, random weights"),
    ],
)
def test_compute_required_epochs_separates_sufficient_trainings(
    task, fine_tuning, image_count, class_count, epochs_done, epochs, expected
):
    recipe_class = get_task_descriptor(task).get_recipe_class(fine_tuning=fine_tuning)
    required_epochs = recipe_class.compute_required_epochs(
        epochs=epochs, image_count=image_count, class_count=class_count
    )
    assert (epochs_done >= required_epochs) == expected


@pytest.mark.parametrize(
    ("run_name", "recalls", "expected"),
    [
        ("boxes-format-3", [0.0, 0.0], "detects 0 of"),
        ("boxes-format-3", [0.0, 0.5], None),
        ("masks-format-3", [1.0, 0.0, 0.002], "finds no foreground"),
        ("masks-format-3", [0.0, 1.0, None], "finds no foreground"),
        ("masks-format-3", [1.0, 0.0, 0.5], None),
        ("masks-format-3", [1.0, None, None], None),
    ],
)
def test_describe_problem_reports_model_without_recall(run_name, recalls, expected):
    metadata = replace_recalls(read_stored_metadata(run_name), recalls)
    problem = describe_problem(metadata)
    assert problem is None if expected is None else expected in problem
    assert get_finishing_arguments(metadata) is None


def test_get_finishing_arguments_requires_problem_that_training_removes():
    metadata = shorten_training(read_stored_metadata("boxes-format-3"), 20)
    metadata = metadata.replace(splits=metadata.splits.replace(training_count=1000))
    assert get_finishing_arguments(metadata) is None
    without_recall = replace_recalls(metadata, [0.0, 0.0])
    assert get_finishing_arguments(without_recall) == ["--trial", "0", "--epochs", "30"]
    infeasible = without_recall.replace(violated_constraints=["latency_ms"])
    assert get_finishing_arguments(infeasible) is None


def test_rank_finalists_prefers_sufficient_training_to_validation_metric():
    trained = read_stored_metadata("format-3-pretrained").replace(validation_metric=0.5)
    undertrained = shorten_training(trained, 0.29).replace(trial_number=1, validation_metric=1.0)
    infeasible = trained.replace(trial_number=2, violated_constraints=["latency_ms"])
    ranked = rank_finalists([infeasible, undertrained, trained], top_trial=1)
    assert ranked == [trained, undertrained, infeasible]


def test_stored_undertrained_bundle_is_not_recommended(run_cli_in_process, tmp_path):
    run_path = shutil.copytree(STORED_RUNS_DIRECTORY / "classes-format-3", tmp_path / "run")
    models_directory = run_path / "models"
    trained_bundle = shutil.copytree(models_directory / "trial-0", tmp_path / "trained")
    stored = json.loads((trained_bundle / "model.json").read_text())
    shortened = stored | {"training": stored["training"] | {"epochs_done": 0.29}}
    (models_directory / "trial-0" / "model.json").write_text(json.dumps(shortened))

    assert run_cli_in_process("report", run_path)[0] == 0
    report = (run_path / "report.html").read_text()
    assert "is undertrained" in report
    assert "Deploy trial" not in report

    (trained_bundle / "model.json").write_text(json.dumps(stored | {"trial": 1}))
    trained_bundle.rename(models_directory / "trial-1")
    write_finalist_index(models_directory, FinalistIndex(trial_numbers=[0, 1]))
    assert [model.trial_number for model in read_finalist_metadata(models_directory)] == [1, 0]


def test_run_prints_command_that_finishes_undertrained_model(
    run_cli_in_process, labeled_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("optuna_probenas.training.schedule.MIN_TRAINING_SECONDS", 1e-6)
    arguments = (
        "run",
        *("--data", labeled_directory),
        *("--out", tmp_path),
        *("--space", "tests.support.toy_spaces:ToySpace"),
        *("--estimator", "params"),
        *("--teacher", "none"),
        *("--trials", 1),
        *("--epochs", 30),
        *("--precision", "fp32"),
        *("--seed", 3),
        *("--workers", 1),
        *("--time", "1s"),
    )

    status, stdout, stderr = run_cli_in_process(*arguments)

    assert status == 1
    assert "is undertrained" in stdout
    assert "scored only" not in stdout
    assert "cannot be kept" in stderr
    (undertrained,) = read_finalist_metadata(tmp_path / "models")
    options = {"estimator": "params", "teacher": None, "trials": 1, "epochs": 30, "seed": 3}
    result = pn.run(
        labeled_directory, tmp_path, space=ToySpace(), time=1, precision="fp32", **options
    )
    assert "is undertrained" in result.problem

    words = shlex.split(stdout.splitlines()[-1])
    train_arguments = words[words.index("probenas") + 1 :]
    status, stdout, stderr = run_cli_in_process(*train_arguments)

    assert status == 0, stderr
    assert "Deploy trial 0" in stdout
    finished = read_model_metadata(result.bundles[0])
    assert finished.training.epochs_done == 30
    assert finished.key == undertrained.key
