"""An image that changes during a run stops it with the cause, and the run then resumes."""

import os

import pytest
from optuna.trial import TrialState
from PIL import Image

from optuna_probenas.data.image_refs import ImageFile, get_file_version, reread_image
from optuna_probenas.exceptions import InfrastructureError
from optuna_probenas.pipeline import run as pipeline
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.noise_images import write_color_noise_images


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize(
    ("change_file", "cause"),
    [
        (lambda path: path.unlink(), "was deleted or moved"),
        (lambda path: path.write_bytes(b""), "became unreadable"),
        (lambda path: Image.new("RGB", (8, 8), "red").save(path), "was replaced"),
    ],
)
def test_reread_image_names_the_change(change_file, cause, suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (400, 400), "blue").save(path)
    image = ImageFile(str(path))
    image_hash = image.compute_hash(image.read(16))
    file_version = get_file_version(image)
    os.utime(path, (0, 0))
    reread_image(image, 400, image_hash=image_hash, file_version=file_version)
    change_file(path)
    with pytest.raises(InfrastructureError, match=f"a.{suffix}' {cause}"):
        reread_image(image, 400, image_hash=image_hash, file_version=file_version)


def test_run_resumes_after_deleted_image_is_restored(run_cli_in_process, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    data = write_color_noise_images(tmp_path / "data", count=20, seed=0)
    image_path = next(data.glob("*/0.png"))
    arguments = (
        *("run", "--data", data, "--out", tmp_path / "run"),
        *("--space", "tests.support.toy_spaces:ToySpace", "--estimator", "params"),
        *("--trials", 2, "--top", 1, "--epochs", 30, "--workers", 1, "--teacher", "none"),
    )
    train_finalists = pipeline.train_finalists

    def move_image_and_train(*args, **kwargs):
        image_path.rename(tmp_path / "moved.png")
        return train_finalists(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "train_finalists", move_image_and_train)
        status, _, stderr = run_cli_in_process(*arguments)
    assert status == 1
    assert stderr.splitlines()[-1].startswith(f"Error: The image {str(image_path)!r} was deleted")
    trials = RunDirectory(tmp_path / "run").load_study().trials
    assert {trial.state for trial in trials} == {TrialState.COMPLETE}
    assert not any("failure" in trial.user_attrs for trial in trials)

    (tmp_path / "moved.png").rename(image_path)
    status, _, stderr = run_cli_in_process(*arguments)
    assert status == 0, stderr
    assert RunDirectory(tmp_path / "run").load_study().trials == trials
