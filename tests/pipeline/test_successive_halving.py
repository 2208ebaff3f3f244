"""A run on a pretrained space, with distillation and successive halving."""

import shutil

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.pipeline import teacher_embeddings
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_recipe_rung
from optuna_probenas.tasks.recipe import FineTuningRecipe
from optuna_probenas.training.teacher import Teacher
from tests.conftest import CompletedRun


@pytest.fixture(scope="module")
def halving_run(run_forked_cli, labeled_directory, pretrained_name, tmp_path_factory):
    root = tmp_path_factory.mktemp("halving")
    data = shutil.copytree(labeled_directory, root / "data")
    (data / "Unlabelled").mkdir()
    rng = np.random.default_rng(1)
    for index in range(10):
        image = Image.fromarray(rng.integers(0, 255, (48, 64, 3), np.uint8))
        image.save(data / "Unlabelled" / f"{index}.png")
    arguments = (
        "run",
        *("--data", data),
        *("--out", root / "run"),
        *("--donors", pretrained_name),
        *("--teacher", pretrained_name),
        *("--resolution", "32,48"),
        *("--trials", 5),
        *("--epochs", 40),
        *("--top", 1),
        *("--workers", 2),
    )
    result = run_forked_cli(*arguments)
    assert result.returncode == 0, result.stderr
    return CompletedRun(root / "run", arguments, result)


def test_run_selects_finalists_by_successive_halving(halving_run):
    models = read_finalist_metadata(halving_run.path / "models")
    assert models[0].beats_chance
    assert models[0].splits.unlabeled_count == 10
    assert len([model for model in models if model.architecture.is_unpruned]) == 1
    for model in models:
        assert model.rung_result.image_count > model.splits.validation_count
    assert "Successive halving, rung 2" in halving_run.result.stderr
    assert "Rung 2" in (halving_run.path / "report.html").read_text()
    assert "Warning" not in halving_run.result.stderr


def test_run_trains_with_recipe_that_last_rung_selected(halving_run):
    record = read_recipe_rung(RunDirectory(halving_run.path).load_study())
    assert len({outcome.loss for outcome in record.outcomes.values()}) == 4
    expected = FineTuningRecipe(epochs=40).with_choice(record.choice).to_dict()
    for model in read_finalist_metadata(halving_run.path / "models"):
        assert expected.items() <= model.training.to_dict().items()
    assert "More distillation" in (halving_run.path / "report.html").read_text()


def test_run_credits_base_model_and_teacher(halving_run, pretrained_name):
    recommended = read_finalist_metadata(halving_run.path / "models")[0]
    assert recommended.teacher == recommended.base_model
    assert len(recommended.base_model.sha256) == 64
    for text in (halving_run.result.stdout, (halving_run.path / "report.html").read_text()):
        assert f"Base model: {pretrained_name} (license: apache-2.0)." in text
        assert "unpruned mobilenetv3_small_050" in text


@pytest.mark.parametrize("command", ["run", "train"])
def test_finished_run_repeats_neither_halving_nor_teacher(
    halving_run, run_cli_in_process, tmp_path, monkeypatch, command
):
    path = shutil.copytree(halving_run.path, tmp_path / "run")
    expected = read_finalist_metadata(path / "models")
    monkeypatch.delattr(Teacher, "compute_embeddings")
    arguments = {
        "run": (*halving_run.arguments, "--out", path),
        "train": ("train", path, *halving_run.arguments[1:3], "--top", 1, "--epochs", 40),
    }

    status, _, stderr = run_cli_in_process(*arguments[command])

    assert status == 0
    assert "Successive halving" not in stderr
    assert "Training" not in stderr
    assert read_finalist_metadata(path / "models") == expected


def test_resumed_run_does_not_credit_teacher_that_is_too_slow(
    halving_run, run_cli_in_process, tmp_path, monkeypatch
):
    path = shutil.copytree(halving_run.path, tmp_path / "run")
    models_directory = path / "models"
    deleted, *finished = read_finalist_metadata(models_directory)
    shutil.rmtree(models_directory / f"trial-{deleted.trial_number}")
    for cache_path in models_directory.glob(".teacher.*"):
        cache_path.unlink()
    monkeypatch.setattr(teacher_embeddings, "CHUNK_SIZE", 1)
    monkeypatch.setattr(teacher_embeddings, "_measure_capacity", lambda *_: 0)

    run_cli_in_process(*halving_run.arguments, "--out", path)

    models = {model.trial_number: model for model in read_finalist_metadata(models_directory)}
    assert models.pop(deleted.trial_number).teacher is None
    assert models == {model.trial_number: model for model in finished}
    assert "Training" not in run_cli_in_process(*halving_run.arguments, "--out", path)[2]
