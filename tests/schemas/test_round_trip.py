"""Reading a stored record and writing it again reproduces its keys, values and JSON types."""

import json
import shutil

import pytest

from optuna_probenas.schemas.benchmarks import BenchmarkRecord
from optuna_probenas.schemas.front import FrontRecord
from optuna_probenas.schemas.images import ImageManifest, LabelIssues
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import (
    FinalistIndex,
    FinalistSelection,
    RecipeRungRecord,
    RungFailure,
    RungResult,
    SuccessiveHalvingRecord,
)
from optuna_probenas.schemas.study import PretrainedSourcesRecord, SearchSubsetRecord
from optuna_probenas.schemas.trial import ProcessRecord
from optuna_probenas.storage.records import read_record, write_record
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_remeasured_latencies
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.trials import read_trial_result
from tests.support.constants import STORED_RUNS_DIRECTORY

FILE_RECORD_TYPES = {
    "model.json": ModelMetadata,
    "photos.json": ImageManifest,
    "finalists.json": FinalistIndex,
    "front.json": FrontRecord,
    "doubtful_labels.json": LabelIssues,
}
STUDY_ATTRIBUTE_TYPES = {
    "probenas_sample": SearchSubsetRecord,
    "probenas_sources": PretrainedSourcesRecord,
    "probenas_recipes": RecipeRungRecord,
    "probenas_race": SuccessiveHalvingRecord,
    "probenas_finalists": FinalistSelection,
}
STORED_FILES = sorted(
    str(path.relative_to(STORED_RUNS_DIRECTORY)) for path in STORED_RUNS_DIRECTORY.rglob("*.json")
)
STORED_RUNS = sorted(path.parent.name for path in STORED_RUNS_DIRECTORY.glob("*/study.db"))
LEGACY_SETTINGS = {
    "task": {"name": "classify", "classes": 10},
    "input": {"aspect": 1.0, "shape": None, "fit": "centre"},
}


def assert_same_json(actual, expected):
    """Compare as text, because `==` does not distinguish 1 from 1.0 or True."""
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)


def add_format_2_keys(stored, record_type):
    """Add what `front.json` and `model.json` of format 1 leave implicit."""
    stored["format"] = 2
    if record_type is FrontRecord:
        stored.update(LEGACY_SETTINGS)
        for entry in stored["models"]:
            entry["input_shape"] = [entry["input_size"]] * 2
    else:
        stored.update(task="classify", input_shape=[stored["input_size"]] * 2)
        stored["preprocessing"].update(fit="centre", levels=[0.0, 65536.0])


@pytest.mark.parametrize("relative_path", STORED_FILES)
def test_file_record_round_trip(relative_path, tmp_path):
    path = STORED_RUNS_DIRECTORY / relative_path
    record_type = FILE_RECORD_TYPES[path.name]
    expected = json.loads(path.read_text())
    if expected["format"] < record_type.FORMAT:
        add_format_2_keys(expected, record_type)

    write_record(tmp_path / path.name, read_record(path, record_type))

    assert_same_json(json.loads((tmp_path / path.name).read_text()), expected)


@pytest.mark.parametrize("run_name", STORED_RUNS)
def test_study_and_trial_attributes_round_trip(run_name, tmp_path):
    shutil.copy(STORED_RUNS_DIRECTORY / run_name / "study.db", tmp_path)
    study = RunDirectory(tmp_path).load_study()
    attributes = study.user_attrs

    assert_same_json(read_study_record(study).to_dict(), LEGACY_SETTINGS | attributes["probenas"])
    for key in attributes.keys() & STUDY_ATTRIBUTE_TYPES:
        record = STUDY_ATTRIBUTE_TYPES[key].from_dict(attributes[key])
        assert_same_json(record.to_dict(), attributes[key])
    for number, latencies in read_remeasured_latencies(study).items():
        assert_same_json(latencies.to_dict(), attributes["probenas_retimed"][str(number)])

    for trial in study.trials:
        stored = dict(trial.user_attrs)
        if owner := stored.pop("process", None):
            assert_same_json(ProcessRecord.from_dict(owner).to_dict(), owner)
        if architecture := stored.pop("architecture", None):
            result = read_trial_result(trial)
            # front.csv has the architecture as text, so the order of its keys matters too.
            assert json.dumps(result.architecture.to_dict()) == json.dumps(architecture)
            for key in ("infeasible", "landmark"):
                stored.pop(key, None)
            assert_same_json(result.measurements.to_dict(), stored)


def test_benchmark_record_round_trip():
    target = {
        "device": "board",
        "provider": "CPUExecutionProvider",
        "threads": 2,
        "precision": "int8",
        "runtime": "onnxruntime 1.16.0",
        "input": "uint8",
    }
    entry = {"trial": 3, "trained": True, "precision": "int8"}
    stored = {
        "target": target,
        "models": [
            entry | {"latency_ms": 1.5, "latency_p95_ms": 2.0},
            entry | {"latency_ms": None, "latency_p95_ms": None, "failure": "Too large."},
        ],
    }

    record = BenchmarkRecord.from_dict(stored)

    assert_same_json(record.to_dict(), stored)
    assert list(record.target.to_dict()) == list(target)  # The file's name hashes this order.


def test_label_issues_round_trip():
    issue = {"file": "a/1.png", "identity": "0f", "label": "a", "predicted": "b"}
    stored = {"checked": 66, "doubts": [issue | {"probability": None}]}
    assert_same_json(LabelIssues.from_dict(stored).to_dict(), stored)


def test_rung_results_distinguish_results_from_failures():
    result = {"accuracy": 1.0, "loss": 0.1, "photos": 24, "epochs_done": 6.0}
    stored = {"key": "ab", "rounds": [{"0": result, "1": {"failure": "Timed out."}}, {}]}

    record = SuccessiveHalvingRecord.from_dict(stored)

    assert [type(outcome) for outcome in record.rungs[0].values()] == [RungResult, RungFailure]
    assert_same_json(record.to_dict(), stored)
