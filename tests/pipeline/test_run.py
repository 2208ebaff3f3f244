"""`probenas run` and `pn.run`."""

import json
import random
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.storage.finalists import read_finalist_metadata
from tests.conftest import CompletedRun
from tests.support.image_edits import rotate_and_crop
from tests.support.images import generate_smooth_image, save_image
from tests.support.toy_spaces import ToySpace

SCRIPT = """
import sys
from dataclasses import dataclass
from torch import nn
import optuna_probenas as pn

@dataclass(frozen=True)
class CustomArchitecture(pn.Architecture):
    family = "custom"
    width: int
    def backbone(self):
        return nn.Conv2d(3, self.width, 4, 4)

class CustomSpace(pn.Space):
    hyperparameters = {"width": pn.Hyperparameter((4, 8))}
    def architecture(self, values):
        return CustomArchitecture(32, **values)

print("started")
options = {"trials": 6, "epochs": 2, "workers": 2, "select": "top", "teacher": "none"}
result = pn.run(sys.argv[1], "run", space=CustomSpace(), front_size=1, **options)
assert len(result.bundles) == 2
assert len(result.study.trials) == 6
"""


@pytest.fixture(scope="module")
def wide_image_directory(tmp_path_factory):
    """Wide images whose class is the color of a patch that a center crop would remove."""
    root = tmp_path_factory.mktemp("wide")
    rng = np.random.default_rng(0)
    for channel, label in ((0, "red"), (2, "blue")):
        (root / label).mkdir()
        for index in range(40):
            pixels = rng.integers(0, 200, (72, 128, 3), np.uint8)
            pixels[20:52, :20] = 255 * np.eye(3)[channel]
            Image.fromarray(pixels).save(root / label / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def complete_run(run_cli, wide_image_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "it's complete"
    arguments = (
        "run",
        *("--data", wide_image_directory),
        *("--out", path),
        *("--space", "tests.support.toy_spaces:create_small_cnn_space"),
        *("--resolution", "32,48"),
        *("--trials", 6),
        *("--epochs", 30),
        *("--workers", 2),
        *("--select", "top"),
        *("--front-size", 1),
        *("--teacher", "none"),
    )
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr
    return CompletedRun(path, arguments, result)


def test_run_describes_dataset_and_input_shape(complete_run):
    assert complete_run.result.stdout.splitlines()[:3] == [
        "Images: 80 in 2 classes: 'blue' 40, 'red' 40.",
        "Split: 58 training, 6 validation and 16 test images (20% of the dataset).",
        "Input shape (height × width): 24×44 to 36×64. Images are resized without cropping.",
    ]
    assert "Warning" not in complete_run.result.stderr


def test_run_writes_models_front_and_report(complete_run):
    path = complete_run.path
    models = read_finalist_metadata(path / "models")
    assert len(models) == 3
    assert models[0].task == "classify"
    assert "Deploy trial" in (path / "report.html").read_text()
    assert json.loads((path / "front" / "front.json").read_text())["task"]["classes"] == 2
    assert [file.name for file in (path / "models").glob(".*")] == [".lock"]


def test_run_deploys_model_that_uses_image_edge(complete_run):
    assert read_finalist_metadata(complete_run.path / "models")[0].extras["accuracy"] == 1
    next_command = complete_run.result.stdout.splitlines()[-1].removeprefix("Next: ")
    _, script, image_path = shlex.split(next_command)
    output = subprocess.check_output([sys.executable, script, image_path])
    assert output.split(b"\t")[1] == b"blue"


def test_run_repeats_nothing_when_finished(complete_run, run_cli_in_process, tmp_path):
    path = shutil.copytree(complete_run.path, tmp_path / "moved")
    expected = read_finalist_metadata(path / "models")
    status, _, stderr = run_cli_in_process(*complete_run.arguments, "--out", path)
    assert status == 0
    assert "Searching" not in stderr
    assert "Training" not in stderr
    assert read_finalist_metadata(path / "models") == expected


def test_shortened_training_is_repeated_only_with_more_time(
    complete_run, run_cli_in_process, tmp_path
):
    def starts_training(*arguments):
        _, _, stderr = run_cli_in_process(*arguments)
        return "Training" in stderr

    path = shutil.copytree(complete_run.path, tmp_path / "run")
    best_trial = json.loads((path / "front" / "front.json").read_text())["models"][-1]["trial"]
    metadata_path = path / "models" / f"trial-{best_trial}" / "model.json"
    train_arguments = ("train", path, *complete_run.arguments[1:3], "--top", 1, "--epochs", 30)
    assert not starts_training(*train_arguments)

    metadata = json.loads(metadata_path.read_text())
    metadata["training"]["epochs_done"] = 7
    metadata_path.write_text(json.dumps(metadata))
    assert not starts_training(*complete_run.arguments, "--out", path)
    assert starts_training(*train_arguments)
    assert json.loads(metadata_path.read_text())["training"]["epochs_done"] == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "best"}, "selection rule"),
        ({"precision": "fp16"}, "precision"),
        ({"time": "soon"}, "duration"),
        ({"workers": 0}, "workers"),
    ],
)
def test_run_rejects_invalid_option_before_search(wide_image_directory, tmp_path, options, message):
    with pytest.raises(pn.ProbeNASError, match=message):
        pn.run(wide_image_directory, tmp_path / "run", space="cnn", teacher=None, **options)
    assert not (tmp_path / "run").exists()


def test_run_rejects_untrainable_dataset_before_search(wide_image_directory, tmp_path):
    with_rare_class = shutil.copytree(wide_image_directory, tmp_path / "data")
    save_image(with_rare_class, "green/0.png", Image.new("RGB", (9, 9), "green"))
    for data, message in (
        (with_rare_class, "'green' has too few images"),
        (wide_image_directory / "red", "at least two classes"),
        (None, "at least two classes"),
    ):
        with pytest.raises(pn.ProbeNASError, match=message):
            pn.run(data, tmp_path / "run", space="cnn", teacher=None)
        assert not (tmp_path / "run").exists()


def test_run_excludes_test_images_and_near_duplicates_from_search(tmp_path):
    data = tmp_path / "data"
    rng = random.Random(0)
    for scene_index, copy_index in np.ndindex(10, 5):
        image = rotate_and_crop(generate_smooth_image(scene_index), rng)
        save_image(data, f"{'ab'[scene_index % 2]}/{scene_index}-{copy_index}.png", image)
    options = {"space": ToySpace(), "estimator": "params", "trials": 1, "teacher": None}

    result = pn.run(data, tmp_path, epochs=1, **options)

    (metadata,) = read_finalist_metadata(tmp_path / "models")
    assert metadata.splits.test_count == 10
    assert metadata.splits.test_cluster_count == 2
    assert "not clearly better than" in result.problem
    pn.train(result.study, data, tmp_path / "models", epochs=1)
    assert read_finalist_metadata(tmp_path / "models") == [metadata]
    assert len(pn.search(out=tmp_path, data=data, **options).trials) == 1


def test_run_without_feasible_trial_reports_nearest_miss(wide_image_directory, tmp_path):
    with pytest.raises(pn.ProbeNASError, match="nearest miss"):
        pn.run(
            wide_image_directory,
            tmp_path,
            space=ToySpace(),
            limits={"params": 9},
            trials=3,
            teacher=None,
        )
    assert "No candidate is feasible" in (tmp_path / "report.html").read_text()


def test_run_accepts_space_from_script_without_main_guard(wide_image_directory, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", wide_image_directory]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(b"started") == 1
