"""The weights that a pruned subnetwork inherits from its base model."""

import numpy as np
import pytest
import timm
import torch

import optuna_probenas as pn
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.export.onnx.quantization import quantize_model
from optuna_probenas.export.onnx.session import load_session
from optuna_probenas.models.pretrained.model import resolve_pretrained_model
from optuna_probenas.models.pretrained.space import UNPRUNED_VALUES
from optuna_probenas.runtime.preprocessing import to_normalized_batch
from optuna_probenas.training.weight_transfer import pruned
from optuna_probenas.training.weight_transfer.channel_ranking import rank_channels
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.training.weight_transfer.initializer import WeightInitializer
from tests.support.sample_crops import CROP_SIZE, load_sample_crops

INPUT_SHAPE = (CROP_SIZE, CROP_SIZE)


def build_inherited_model(base_model_name, calibration_images, pruning_values):
    value_sets = UNPRUNED_VALUES | pruning_values
    space = pn.PretrainedSpace(base_model_name, resolution=CROP_SIZE, **value_sets)
    (architecture,) = space.sample(1, 0)
    model = architecture.build(seed=0).eval()
    initializer = WeightInitializer(space.base_models, lambda count, _: calibration_images[:count])
    initializer.initialize(architecture, model.backbone)
    return model


def compute_onnx_logits(model_bytes, batches):
    session = load_session(model_bytes)
    return np.concatenate([session.run(None, {"images": batch})[0] for batch in batches])


def test_unpruned_model_matches_timm_features(pretrained_name):
    crops = load_sample_crops()
    images = preprocess_images(crops[:8], (224, 224))
    config = resolve_pretrained_model(pretrained_name, "base model").config
    mean = torch.tensor(config["mean"])[:, None, None]
    std = torch.tensor(config["std"])[:, None, None]
    timm_model = timm.create_model(pretrained_name, pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        expected = timm_model((0.25 * images + 0.45 - mean) / std)
        actual = build_inherited_model(pretrained_name, crops, {}).backbone(images)[-1].flatten(1)
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    "pruning_values",
    [{"width": 0.6}, {"repeats": 0.5}, {"gates": "none"}, {"relu": True}, {"kernel_size": 3}],
)
def test_reconstruction_reduces_feature_error_after_pruning(
    pretrained_name, pruning_values, monkeypatch
):
    crops = load_sample_crops()

    @torch.no_grad()
    def compute_stride_16_features(values):
        backbone = build_inherited_model(pretrained_name, crops[:80], values).backbone
        return backbone(preprocess_images(crops[80:], INPUT_SHAPE))[2]

    expected = compute_stride_16_features({})
    reconstructed_error = (compute_stride_16_features(pruning_values) - expected).norm()
    monkeypatch.setattr(pruned, "fit_pointwise_conv", lambda *_: None)
    copied_error = (compute_stride_16_features(pruning_values) - expected).norm()
    assert 0 < reconstructed_error < 0.9 * copied_error


def test_rank_channels_ranks_duplicate_channel_last():
    activations = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    activations[:, 3] = activations[:, 0]
    ranking = rank_channels(activations, torch.diag(torch.tensor([9.0, 2, 3, 9]))).tolist()
    assert ranking[1:3] == [2, 1]
    assert {ranking[0], ranking[3]} == {0, 3}


@pytest.mark.parametrize("pruning_values", [{}, {"depth": 0.75, "gates": "none", "relu": True}])
def test_sensitive_quantization_preserves_logits_of_inherited_model(
    pretrained_name, pruning_values
):
    crops = load_sample_crops()
    model = build_inherited_model(pretrained_name, crops, pruning_values)
    batches = to_normalized_batch(crops)[:, None]
    calibration_batches = batches[:60]
    test_batches = batches[60:]
    fp32_bytes = convert_to_onnx(model, INPUT_SHAPE)
    sensitive_bytes = quantize_model(fp32_bytes, calibration_batches, is_sensitive=True)
    default_bytes = quantize_model(fp32_bytes, calibration_batches)

    expected = compute_onnx_logits(fp32_bytes, test_batches)
    sensitive_error = np.std(compute_onnx_logits(sensitive_bytes, test_batches) - expected)
    default_error = np.std(compute_onnx_logits(default_bytes, test_batches) - expected)
    assert sensitive_error < 0.2 * expected.std(0).mean()
    assert sensitive_error < 0.5 * default_error
    assert len(sensitive_bytes) < 0.7 * len(fp32_bytes)
