import shutil
from pathlib import Path

import optuna

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.label_issues import read_label_issues
from tests.support.constants import CLASS_NAMES
from tests.support.toy_spaces import ToySpace


def test_report_shows_label_issues_with_thumbnails_kept_outside_the_bundle(
    labeled_directory, pretrained_name, run_cli_in_process, tmp_path
):
    data = shutil.copytree(labeled_directory, tmp_path / "data")
    for index, label in enumerate(CLASS_NAMES):
        (data / label / "0.png").rename(data / CLASS_NAMES[index - 1] / "mislabeled.png")
    run_path = tmp_path / "run"
    run_path.mkdir()
    objective = pn.Objective(ToySpace(), data, estimator="params", teacher=pretrained_name)
    storage = f"sqlite:///{run_path}/study.db"
    study = optuna.create_study(storage=storage, directions=objective.directions)
    study.optimize(objective, n_trials=1)
    (bundle,) = pn.train(study, data, run_path / "models", epochs=1, precision="fp32")

    label_issues = read_label_issues(run_path / "models")
    assert label_issues.checked_count == read_model_metadata(bundle).splits.training_count
    assert {Path(issue.file).name for issue in label_issues.issues} == {"mislabeled.png"}
    assert not list(bundle.rglob("*.jpg"))

    shutil.rmtree(data)
    for option, has_thumbnails in (("--photos", True), ("--no-photos", False)):
        status, _, stderr = run_cli_in_process("report", run_path, option)
        assert status == 0, stderr
        gallery = (run_path / "report.html").read_text().partition('id="doubts"')[2]
        assert "mislabeled.png" in gallery
        assert ("data:image/jpeg;base64" in gallery) == has_thumbnails
