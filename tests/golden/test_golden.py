import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest

import optuna_probenas as pn
from tests.golden import datasets
from tests.golden.scenarios import SCENARIOS, SPACES
from tests.golden.snapshots import (
    EXPECTED_DIRECTORY,
    ILL_CONDITIONED_ESTIMATORS,
    read_json,
    take_family_snapshot,
    take_run_snapshot,
    take_smooth_network_snapshot,
)

# Scores differ in their last digits between processors.
SCORE_TOLERANCE = 2e-3
# The teacher runs in bfloat16 where the processor has it, and rounding can change a prediction or
# the sign of an activation, which some proxies count.
LOOSE_TOLERANCE = 2e-2
STABLE_ESTIMATORS = ("default", "no_probes", "nwot", "params", "macs")
FINISHED_RUN = Path(__file__).parents[1] / "stored" / "classes-format-3"


@pytest.fixture(scope="module", params=SCENARIOS)
def golden_run(request, pretrained_name, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    result = SCENARIOS[request.param].run(directory)
    return SimpleNamespace(
        scenario=SCENARIOS[request.param],
        bundle=result.bundles[0],
        actual=take_run_snapshot(directory, result),
        expected=read_json(EXPECTED_DIRECTORY / f"{request.param}.json"),
    )


@pytest.mark.parametrize("part", ["stored_keys", "cache_keys", "state_dict_keys", "architectures"])
def test_run_matches_golden_values(golden_run, part):
    assert golden_run.actual[part] == golden_run.expected[part]


def test_run_matches_golden_scores(golden_run):
    tolerance = SCORE_TOLERANCE if golden_run.scenario.teacher == "none" else LOOSE_TOLERANCE
    expected = pytest.approx(golden_run.expected["scores"], abs=tolerance)
    assert golden_run.actual["scores"] == expected


def test_bundle_key_hashes_training_key_target_and_requirements(golden_run):
    # The key includes this machine's name, so the test pins its formula and not its value.
    metadata = read_json(golden_run.bundle / "model.json")
    requirements = {
        "limits": {"params": 1e6},
        "size_matters": False,
        "searched_precision": "fp32",
        "on_device": True,
    }
    target = metadata["target"] | {"precision": None}
    text = json.dumps([metadata["training"]["key"], target, requirements, None], sort_keys=True)
    assert metadata["key"] == hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize("family", SPACES)
def test_family_matches_golden_values(family):
    actual = take_family_snapshot(family)
    expected = read_json(EXPECTED_DIRECTORY / f"{family}.json")
    scores = actual.pop("scores")
    expected_scores = expected.pop("scores")
    assert scores == pytest.approx(expected_scores, rel=LOOSE_TOLERANCE, abs=LOOSE_TOLERANCE)
    for name in STABLE_ESTIMATORS:
        assert scores[name] == pytest.approx(expected_scores[name], abs=SCORE_TOLERANCE), name
    assert actual == expected


@pytest.mark.parametrize("estimator", ILL_CONDITIONED_ESTIMATORS)
def test_smooth_network_matches_golden_values(estimator):
    expected = read_json(EXPECTED_DIRECTORY / f"{estimator}.json")
    actual = take_smooth_network_snapshot(estimator)
    assert actual == pytest.approx(expected, rel=SCORE_TOLERANCE, abs=SCORE_TOLERANCE)


def test_train_does_not_retrain_finished_stored_run(pretrained_name, tmp_path):
    run_directory = shutil.copytree(FINISHED_RUN, tmp_path / "run")
    (bundle,) = run_directory.glob("models/trial-*")
    # Training is deterministic, so only a marker shows whether it ran again.
    metadata = read_json(bundle / "model.json")
    metadata["training"]["chosen_epoch"] = 99
    (bundle / "model.json").write_text(json.dumps(metadata))
    weights = (bundle / "weights.safetensors").read_bytes()
    datasets.write_classification_dataset(tmp_path / "data")
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{run_directory}/study.db")

    bundles = pn.train(study, tmp_path / "data", run_directory / "models", top=1, epochs=2)

    assert bundles == [bundle]
    assert read_json(bundle / "model.json")["training"] == metadata["training"]
    assert (bundle / "weights.safetensors").read_bytes() == weights
