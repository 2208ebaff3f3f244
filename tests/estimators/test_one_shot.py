import itertools
import pickle

import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.estimators.supernet.evaluator import SupernetEvaluator
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator
from optuna_probenas.optimization.recorder import attach_study
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.utils.deadline import Deadline
from tests.support.images import make_splits


def create_tiny_space():
    return pn.CNNSpace(
        resolution=(32, 48),
        width_multiplier=0.5,
        blocks=1,
        expansion=(1, 2),
        kernel_size=3,
        channels=(32, 48, 64, 96),
        stem_channels=16,
        norm="batch",
        activation="relu",
    )


def run_study(objective, n_trials):
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=n_trials)
    return study


@pytest.mark.parametrize("greedy", [False, True])
def test_supernet_learns_resumes_and_is_reused(labeled_directory, tmp_path, monkeypatch, greedy):
    def create_objective(directory_name):
        estimator = pn.OneShot(tmp_path / directory_name, epochs=8, greedy=greedy)
        return pn.Objective(create_tiny_space(), labeled_directory, ["score"], estimator=estimator)

    objective = create_objective("uninterrupted")
    study = run_study(objective, n_trials=6)  # Each trial is evaluated on only six images.
    assert study.best_trial.user_attrs["signals"]["inherited_accuracy"] > 0.7

    monkeypatch.setattr("optuna_probenas.training.loop.CHECKPOINT_INTERVAL_SECONDS", 0)
    deadline = Deadline(end_time=14, clock=itertools.count().__next__)
    with pytest.raises(pn.ProbeNASError, match="resumes"):
        new_study = optuna.create_study(direction="maximize")
        attach_study(new_study, create_objective("interrupted").resolved, deadline=deadline)
    assert list((tmp_path / "interrupted").glob("*.checkpoint"))
    # The study would reject the resumed supernet unless it had the same weights.
    study.optimize(create_objective("interrupted"), n_trials=1)

    monkeypatch.delattr(SupernetEvaluator, "_train")
    study.optimize(create_objective("uninterrupted"), n_trials=1)
    trial = study.trials[0]
    job = EvaluationJob(architecture=pn.Architecture.from_dict(trial.user_attrs["architecture"]))
    unpickled = pickle.loads(pickle.dumps(objective))
    assert Evaluator(resolved=unpickled.resolved)(job).score == trial.value

    study.set_user_attr("probenas_supernet", "other")
    with pytest.raises(pn.ProbeNASError, match="another supernet"):
        study.optimize(create_objective("uninterrupted"), n_trials=1)


def test_search_command_stores_supernet_in_run_directory(
    labeled_directory, tmp_path, run_cli_in_process, monkeypatch
):
    monkeypatch.setattr(Recipe, "get_default_epochs", lambda image_count: 1)
    inputs = ("--space", f"{__name__}:create_tiny_space", "--data", labeled_directory)
    options = ("--trials", 2, "--workers", 1, "--estimator", "one-shot", "--out", tmp_path)

    status, _, stderr = run_cli_in_process("search", *inputs, *options)

    assert status == 0, stderr
    assert len(list((tmp_path / "supernets").glob("*.safetensors"))) == 1
    trials = RunDirectory(tmp_path).load_study().trials
    assert all("inherited_loss" in trial.user_attrs["signals"] for trial in trials)


def test_test_set_excludes_supernet_images(labeled_directory, tmp_path):
    estimator = pn.OneShot(tmp_path, epochs=1)
    objective = pn.Objective(create_tiny_space(), labeled_directory, estimator=estimator)
    used_hashes = set(run_study(objective, n_trials=1).user_attrs["probenas_photos_used"])

    def get_test_hashes(seed):
        splits = make_splits(labeled_directory, used_hashes, seed)
        return sorted(sample.image_hash for sample in splits.test)

    # Only the supernet's own test set is unused, so every seed must select exactly that.
    assert len(get_test_hashes(seed=0)) == 18
    assert get_test_hashes(seed=0) == get_test_hashes(seed=1)


def test_one_shot_requires_cnn_space_and_labeled_images(labeled_directory):
    for space, data in ((pn.MambaSpace(), labeled_directory), (pn.CNNSpace(), None)):
        with pytest.raises(pn.ProbeNASError, match="CNN space and labeled images"):
            pn.Objective(space, data, estimator="one-shot")
