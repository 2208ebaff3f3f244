"""Findings about short searches, and about objects that a model cannot handle."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.data.targets import Boxes
from optuna_probenas.models.neck import Neck
from optuna_probenas.pipeline.findings import list_model_findings, list_search_findings
from optuna_probenas.storage.study_attributes import write_stopped_by_time
from optuna_probenas.tasks.detection.task import Detection
from tests.pipeline.helpers import make_results, make_trial, read_stored_metadata


def make_samples(*, count, side):
    """Create one sample with `count` square boxes, whose `side` is a fraction of the image's."""
    target = Boxes(
        shape=(2000, 2000),
        boxes_xyxy=np.tile([0, 0, side, side], (count, 1)),
        class_ids=np.zeros(count, int),
        is_crowd=np.zeros(count, bool),
    )
    return [SimpleNamespace(target=target)]


@pytest.mark.parametrize(
    ("trial_count", "is_stopped", "expected"),
    [(1, True, "only 1 candidate "), (7, True, "only 7 candidates"), (8, True, ""), (2, False, "")],
)
def test_list_search_findings_reports_few_candidates_unless_requested(
    trial_count, is_stopped, expected
):
    study = optuna.create_study()
    write_stopped_by_time(study, is_stopped=is_stopped)
    results = make_results([make_trial(number) for number in range(trial_count)])
    findings = list_search_findings(study, results)
    assert len(findings) == bool(expected)
    assert all(expected in finding.message and "--time" in finding.remedy for finding in findings)


@pytest.mark.parametrize(
    ("count", "side", "max_boxes", "expected"),
    [
        pytest.param(64, 1 / 16, 100, [], id="at both limits"),
        pytest.param(5, 1 / 32, 100, ["--resolution 512"], id="half the stride"),
        pytest.param(5, 1 / 200, 100, ["Split the images"], id="too small for any resolution"),
        pytest.param(65, 0.1, 100, ["outputs at most 64."], id="more than the peaks"),
        pytest.param(11, 0.1, 10, ["outputs at most 10."], id="more than the boxes"),
    ],
)
def test_list_model_findings_compares_objects_with_output(count, side, max_boxes, expected):
    (architecture,) = pn.CNNSpace(resolution=128).sample(1, 0)
    architecture = dataclasses.replace(architecture, neck=Neck(width=16, depth=1, stride=8))
    splits = SimpleNamespace(training=make_samples(count=count, side=side), labels=["cell"])
    objects = Detection(1, max_boxes).compute_object_statistics(splits, architecture)
    metadata = read_stored_metadata("boxes-format-3").replace(objects=objects, input_size=128)

    findings = list_model_findings(metadata)

    for finding, expected_text in zip(findings, expected, strict=True):
        assert expected_text in finding.text


def test_list_model_findings_accepts_bundle_without_object_statistics():
    assert list_model_findings(read_stored_metadata("boxes-format-3")) == []
