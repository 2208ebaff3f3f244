"""`run` adds smaller values to a search space if the limits are too tight for its defaults."""

import logging
import re

import pytest

import optuna_probenas as pn
from optuna_probenas.optimization.widening import needs_widening
from optuna_probenas.storage.study_record import read_study_record

SPACE_CLASSES = (pn.CNNSpace, pn.TransformerSpace, pn.MambaSpace)


@pytest.mark.parametrize("space_class", SPACE_CLASSES)
def test_widened_extends_only_default_value_sets(space_class):
    default_values = space_class().values
    widened_values = space_class().widened().values
    assert all(set(default_values[name]) <= set(widened_values[name]) for name in default_values)
    assert min(widened_values["resolution"]) == 32
    customized_spaces = (
        space_class(resolution=default_values["resolution"]),
        space_class().with_resolution(224),
    )
    for space in customized_spaces:
        assert space.widened().values == widened_values | {"resolution": space.values["resolution"]}


def test_widened_extends_each_family_of_all_space():
    values = pn.AllSpace(mamba=pn.MambaSpace(resolution=224)).widened().values
    families = ("cnn", "transformer", "mamba")
    assert [min(values[f"{family}_resolution"]) for family in families] == [32, 32, 224]


@pytest.mark.parametrize("space_class", SPACE_CLASSES)
def test_smallest_widened_architecture_exports_and_scores(space_class):
    architecture = space_class().widened().from_params({})
    model = architecture.build(seed=0)
    assert pn.measure(model, architecture.input_shape).params < 50_000
    assert pn.score([model.backbone], input_size=architecture.input_size)[0] > -10


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, False),
        ({"score": 99}, False),
        ({"latency_ms": 1000, "params": 1e8}, False),
        ({"latency_ms": 0.01}, True),
        ({"size_bytes": 1e5}, True),
    ],
)
def test_needs_widening_if_median_network_violates_cost_limit(limits, expected):
    assert needs_widening(pn.Objective(pn.CNNSpace(), limits=limits).resolved) == expected


def test_run_widens_space_and_search_resumes_in_it(labeled_directory, tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="optuna_probenas")
    options = {"limits": {"params": 100_000}, "teacher": "none", "workers": 1}
    result = pn.run(
        labeled_directory, tmp_path, space="transformer", trials=24, top=1, epochs=1, **options
    )
    default_height, widened_height = map(int, re.findall(r"Input shape.*?: (\d+)×", caplog.text))
    assert widened_height <= 48 < default_height
    model = pn.load(result.bundles[0])
    assert sum(parameter.numel() for parameter in model.parameters()) <= 100_000
    study = pn.search("transformer", tmp_path, labeled_directory, trials=25, **options)
    assert len(study.trials) == 25
    assert min(read_study_record(study).space.values["embed_dim"]) == 8
