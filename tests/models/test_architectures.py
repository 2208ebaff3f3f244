"""The contract of every family: serialization, training, cost formulas and export."""

import dataclasses
import json
import subprocess
import sys

import onnx
import optuna
import pytest
import torch
import torch.nn.functional as F

import optuna_probenas as pn
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.export.onnx.conversion import convert_to_onnx, validate_export
from optuna_probenas.export.onnx.session import load_session
from optuna_probenas.hardware.counting import count_macs, count_parameters
from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cost_estimation import estimate_classifier_cost
from optuna_probenas.models.registry import load_builtin_spaces

# A new built-in family is tested here without further changes.
FAMILY_SPACE_CLASSES = [
    space_class for space_class in load_builtin_spaces().values() if space_class.is_in_all_space
]


def assert_formula_matches_counts(architecture, model):
    cost = estimate_classifier_cost(architecture, model.head.out_features)
    assert cost.params == count_parameters(model)
    assert cost.macs == count_macs(model, architecture.input_shape)


def assert_export_matches_model(model, input_shape):
    validate_export(model, input_shape, load_session(convert_to_onnx(model, input_shape)))


def assert_training_reduces_loss(model, images):
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), torch.arange(len(images)))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert all(parameter.grad is not None for parameter in model.parameters())


def list_exported_op_types(model, input_shape):
    graph = onnx.load_from_string(convert_to_onnx(model, input_shape)).graph
    return [node.op_type for node in graph.node]


@pytest.mark.parametrize("space_class", FAMILY_SPACE_CLASSES)
@pytest.mark.parametrize("seed", range(3))
def test_sampled_architecture_satisfies_contract(space_class, seed):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()
    architecture = space_class().suggest(trial)
    restored = pn.Architecture.from_dict(json.loads(json.dumps(architecture.to_dict())))
    assert restored == architecture
    assert hash(restored) == hash(architecture)
    with pytest.raises(dataclasses.FrozenInstanceError):
        architecture.input_size = 1

    model = architecture.build(seed=0)
    images = torch.randn(4, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    heights = [feature_map.shape[2] for feature_map in model.backbone(images)]
    assert len(heights) == 4
    assert heights == sorted(heights, reverse=True)

    assert_training_reduces_loss(model, images)
    assert_formula_matches_counts(architecture, model)
    assert_export_matches_model(model, architecture.input_shape)


@pytest.mark.parametrize("space_class", FAMILY_SPACE_CLASSES)
@pytest.mark.parametrize(
    ("resolution", "policy"),
    [
        (72, None),
        (100, InputShapePolicy()),
        (100, InputShapePolicy(aspect_ratio=16 / 9)),
        (64, InputShapePolicy(shape=(130, 50))),
    ],
)
def test_odd_input_shape_exports_and_matches_cost_formula(space_class, resolution, policy):
    for architecture in space_class(resolution=resolution).sample(2, seed=resolution):
        if policy is not None:
            architecture = architecture.with_shape_policy(policy)
        model = architecture.build(37)
        assert_formula_matches_counts(architecture, model)
        assert pn.Architecture.from_json(architecture.to_json()) == architecture
    assert_export_matches_model(model, architecture.input_shape)


def test_subclass_does_not_inherit_cost_formula(cnn_space):
    class CustomCNNArchitecture(CNNArchitecture):
        family = "custom_cnn"

    (architecture,) = cnn_space.sample(1, 0)
    custom_architecture = CustomCNNArchitecture(**dataclasses.asdict(architecture))
    assert estimate_classifier_cost(architecture) is not None
    assert estimate_classifier_cost(custom_architecture) is None


def test_untrained_and_trained_models_export_same_operators(small_space):
    (architecture,) = small_space.sample(1, 0)
    trained_model = architecture.build(num_classes=3)
    with torch.no_grad():
        for parameter in trained_model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    expected = list_exported_op_types(architecture.build(), architecture.input_shape)
    assert list_exported_op_types(trained_model, architecture.input_shape) == expected


def test_seeded_build_is_reproducible_and_preserves_random_state(cnn_space):
    (architecture,) = cnn_space.sample(1, 0)
    initial_state = torch.get_rng_state()
    first_model = architecture.build(seed=1)
    second_model = architecture.build(seed=1)
    assert torch.equal(first_model.head.weight, second_model.head.weight)
    assert torch.equal(torch.get_rng_state(), initial_state)


def test_from_dict_does_not_import_stored_family():
    with pytest.raises(pn.ProbeNASError, match="not loaded"):
        pn.Architecture.from_dict({"family": "os:system", "input_size": 32})


def test_from_json_finds_builtin_family_in_new_process(cnn_space):
    (architecture,) = cnn_space.sample(1, 0)
    script = "import sys, optuna_probenas as pn; pn.Architecture.from_json(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, architecture.to_json()], check=True)
