"""Conversion of timm models, and the structure of their pruned subnetworks."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.hardware.counting import count_macs, count_parameters
from optuna_probenas.models.cost_estimation import estimate_classifier_cost
from optuna_probenas.models.pretrained.conversion import ConversionError, convert_timm_model
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.models.pretrained.workload import Workload, count_block_workloads


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_050", "mobilenetv4_conv_small_035", "mobilenetv2_035", "tinynet_e"]
)
def test_convert_timm_model_preserves_features(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0)
    images = torch.randn(8, 3, 64, 64)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
                module.bias.normal_(0, 0.3)
        model(2 * images)  # Sets the running statistics.
        expected = model.eval()(2 * images)

    backbone = convert_timm_model(model, scale=torch.full((3,), 2.0), shift=torch.zeros(3))

    torch.testing.assert_close(backbone(images)[-1].mean((2, 3)), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["resnet10t", "tf_efficientnet_lite0", "mixnet_s"])
def test_convert_timm_model_rejects_unsupported_layers(name):
    with pytest.raises(ConversionError), torch.device("meta"):
        convert_timm_model(timm.create_model(name), scale=torch.ones(3), shift=torch.zeros(3))


def test_pruned_architectures_are_built_stored_and_counted_without_download(monkeypatch):
    monkeypatch.delattr(PretrainedModel, "download_weights")
    space = pn.PretrainedSpace(resolution=(48, 64))
    architectures = space.sample(12, 0)
    assert len(set(architectures)) == 12
    for architecture in architectures:
        assert not architecture.whole
        assert pn.Architecture.from_json(architecture.to_json()) == architecture
        model = architecture.build()
        cost = estimate_classifier_cost(architecture)
        assert cost.params == count_parameters(model)
        assert cost.macs == count_macs(model, architecture.input_shape)

    anchors = [space.from_params(sequence[0]) for sequence in space.get_anchor_params()[:5]]
    assert [anchor.donor for anchor in anchors if anchor.whole] == list(space.base_models)


def test_width_applies_to_one_block_and_zero_removes_only_residual_blocks():
    space = pn.PretrainedSpace("mobilenetv3_small_100", depth=1, gates="all", kernel_size=5)
    widths = [1, 0, 0, 0.5]  # Of these blocks, only the third has a residual connection.

    blocks = space.from_params(space.get_width_params(widths)).blocks

    assert [block.source_index for block in blocks[:3]] == [0, 1, 3]
    assert [block.layers[0].width for block in blocks[:3]] == [16, 16, 48]
    assert blocks[3:] == space.prunable_blocks[space.values["donor"][0]][4:]


@pytest.mark.parametrize("value_sets", [{}, {"repeats": (0, 0.5, 1)}])
def test_widths_per_stage_migrate_to_same_architecture(value_sets):
    space = pn.PretrainedSpace(**value_sets)
    union = pn.AllSpace(cnn=None, transformer=None, mamba=None, pruned=space)
    stage_space = space.for_dense_task((64,), ())
    rng = np.random.default_rng(0)
    for _ in range(30):
        params = {
            name: choices[rng.integers(len(choices))]
            for name, choices in stage_space.get_param_choices().items()
            if not name.startswith("neck")
        }
        assert "stage4_width" in params
        expected = stage_space.architecture(stage_space.draw_values(params.get))
        assert space.contains(space.migrate_params(params))
        assert space.from_params(params) == expected
        assert union.from_params({f"pruned_{name}": params[name] for name in params}) == expected


def test_count_block_workloads_agrees_with_cost_formula():
    for architecture in pn.PretrainedSpace(gates="none").sample(10, 0):
        rows = count_block_workloads(architecture.blocks, architecture.input_shape, class_count=10)
        workload = Workload(*rows.sum(axis=0))
        cost = estimate_classifier_cost(architecture)
        assert workload.dense_macs + workload.depthwise_macs == cost.macs
        assert workload.weights == pytest.approx(cost.params, rel=0.1)
