import json
import math
import subprocess
import sys

import pytest

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.images import ClassPrediction, ImageManifest
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import FinalistIndex
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.records import read_record

FILE_HEADER = {"format": 1, "producer": "optuna-probenas"}


def test_to_dict_distinguishes_null_from_absent():
    measurements = TrialMeasurements(latency_p95_ms=None, stage_seconds={"export": 0.5})
    assert measurements.to_dict() == {"latency_p95_ms": None, "seconds": {"export": 0.5}}
    assert measurements.has_metric("latency_p95_ms")
    assert not measurements.has_metric("latency_ms")


def test_to_dict_keeps_infinite_values():
    measurements = TrialMeasurements(signals={"jigsaw": math.inf})
    assert measurements.to_dict() == {"signals": {"jigsaw": math.inf}}


def test_merge_adds_and_overrides_stored_keys():
    original = TrialMeasurements(macs=10, score=0.5)
    merged = original.merge({"macs": 20, "layer_count": 3})
    assert merged.to_metrics() == {"macs": 20, "score": 0.5, "layer_count": 3}
    assert merged.get_metric("layer_count") == 3
    assert original.get_metric("layer_count") is None
    with pytest.raises(ProbeNASError, match="no value for 'layer_count'"):
        original.require_metric("layer_count")


def test_image_manifest_stores_fields_of_prediction_subclasses():
    prediction = ClassPrediction(file="a/1.png", image_hash="0f", label="a", predicted="b")
    manifest = ImageManifest(
        test_predictions=[prediction], training_hashes=[], validation_hashes=[], content_digest=""
    )
    (restored,) = ImageManifest.from_dict(manifest.to_dict()).test_predictions
    assert ClassPrediction.from_record(restored) == prediction


@pytest.mark.parametrize(
    ("record_type", "content", "message"),
    [
        (FinalistIndex, "{", "another program's"),
        (FinalistIndex, "[]", "another program's"),
        (FinalistIndex, json.dumps(FILE_HEADER | {"producer": "other"}), "another program's"),
        (FinalistIndex, json.dumps(FILE_HEADER | {"format": 2}), "newer format 2"),
        (FinalistIndex, json.dumps(FILE_HEADER), r"damaged \(trials: Field required"),
        (FinalistIndex, json.dumps(FILE_HEADER | {"trials": ["x"]}), r"damaged \(trials.0"),
        (ModelMetadata, json.dumps(FILE_HEADER), "damaged"),
    ],
)
def test_read_record_rejects_invalid_file(tmp_path, record_type, content, message):
    path = tmp_path / "record.json"
    path.write_text(content)
    with pytest.raises(ProbeNASError, match=f"record.json.*{message}"):
        read_record(path, record_type)


def test_schemas_import_no_heavy_library():
    code = """
import importlib, pkgutil, sys
from optuna_probenas import schemas
for module in pkgutil.iter_modules(schemas.__path__):
    importlib.import_module(f"{schemas.__name__}.{module.name}")
print(*sys.modules.keys() & {"torch", "optuna", "numpy", "onnxruntime"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
