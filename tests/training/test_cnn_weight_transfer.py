import dataclasses

import numpy as np
import optuna
import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cnn.folded import FoldedCNNArchitecture
from optuna_probenas.models.pretrained.conversion import convert_timm_model
from optuna_probenas.models.pretrained.model import resolve_pretrained_model
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.training.weight_transfer.batch_norm_folding import fold_cnn, unfold_cnn
from optuna_probenas.training.weight_transfer.cnn import CNN_BASE_MODEL
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.training.weight_transfer.initializer import WeightInitializer
from tests.support.images import make_search_subset

INPUT_SHAPE = (64, 64)
TYPICAL_CNN = CNNArchitecture(
    input_size=64,
    stem_channels=16,
    channels=(16, 24, 48, 64),
    blocks=(1, 2, 2, 1),
    expansion=(3, 4, 4, 4),
    kernel_size=(3, 5, 5, 3),
    norm="batch",
    activation="relu",
    skip=True,
)
CNN_LARGER_THAN_BASE_MODEL = CNNArchitecture(
    input_size=64,
    stem_channels=40,
    channels=(32, 40, 48, 56),
    blocks=(3, 4, 5, 4),
    expansion=(6, 6, 2, 2),
    kernel_size=(7, 1, 3, 5),
    norm="batch",
    activation="swish",
    skip=False,
)


@pytest.fixture(scope="module")
def crops():
    pixels = make_search_subset(None, side=160).pixels.permute(0, 2, 3, 1).numpy()
    corners = np.random.default_rng(0).integers(96, size=(16, 2))
    return np.concatenate([pixels[:, top : top + 64, left : left + 64] for top, left in corners])


@pytest.fixture(scope="module")
def base_model(pretrained_name):
    return resolve_pretrained_model(CNN_BASE_MODEL, "base model")


def build_initialized_backbone(architecture, base_model, pixels):
    folded_architecture = FoldedCNNArchitecture.from_cnn(architecture, CNN_BASE_MODEL)
    backbone = folded_architecture.build(seed=0).backbone
    initializer = WeightInitializer({CNN_BASE_MODEL: base_model}, lambda count, _: pixels[:count])
    initializer.initialize(folded_architecture, backbone)
    return backbone


@torch.no_grad()
def test_transferred_features_resemble_base_model_on_unseen_images(base_model, crops):
    images = preprocess_images(crops[128:], INPUT_SHAPE)

    def compute_image_similarities(backbone):
        features = backbone(images)[2].flatten(1)  # The feature map at stride 16.
        is_distinct_pair = ~torch.eye(len(features), dtype=torch.bool)
        return (features - features.mean(0)).corrcoef()[is_distinct_pair]

    backbones = (
        convert_timm_model(base_model.load(), *base_model.get_input_transform()),
        build_initialized_backbone(TYPICAL_CNN, base_model, crops[:128]),
        TYPICAL_CNN.build(seed=0).backbone.eval(),
    )
    similarities = torch.stack([compute_image_similarities(backbone) for backbone in backbones])
    _, transferred_correlation, random_correlation = similarities.corrcoef()[0]

    assert transferred_correlation > 0.8
    assert random_correlation < 0.4


@pytest.mark.parametrize("architecture", [TYPICAL_CNN, CNN_LARGER_THAN_BASE_MODEL])
@torch.no_grad()
def test_unfold_and_fold_preserve_outputs(architecture, base_model, crops):
    folded = build_initialized_backbone(architecture, base_model, crops)
    network = architecture.backbone().eval()
    images = preprocess_images(crops[::3], INPUT_SHAPE)
    expected_maps = folded(images)

    unfold_cnn(folded, network, images)
    for actual, expected in zip(network(images), expected_maps, strict=True):
        assert expected.std() > 0.01
        assert (actual - expected).abs().max() < 1e-3 * expected.abs().max()

    refolded = FoldedCNNArchitecture.from_cnn(architecture, CNN_BASE_MODEL).backbone()
    fold_cnn(network, refolded)
    torch.testing.assert_close(refolded(images), expected_maps, atol=1e-2, rtol=1e-3)

    training_mode_error = network.train()(images)[0] - expected_maps[0]
    assert training_mode_error.std() < 0.25 * expected_maps[0].std()


def test_constant_images_give_finite_weights(base_model, crops):
    backbone = build_initialized_backbone(TYPICAL_CNN, base_model, np.full_like(crops[:4], 128))
    assert all(weight.isfinite().all() for weight in backbone.parameters())


def test_cnn_base_model_requires_batch_norm_and_hub_teacher(pretrained_name):
    def resolve_sources(space, teacher=pretrained_name):
        return PretrainedSources.from_space(space, teacher, Classification())

    sources = resolve_sources(pn.AllSpace())

    assert sources.get_base_model(TYPICAL_CNN).name == CNN_BASE_MODEL
    assert sources.get_base_model(dataclasses.replace(TYPICAL_CNN, norm="group")) is None
    assert resolve_sources(pn.CNNSpace(), teacher="none").cnn_base_model is None
    assert resolve_sources(pn.CNNSpace(norm="group")).cnn_base_model is None
    assert resolve_sources(pn.MambaSpace()).cnn_base_model is None


def test_bundle_contains_searched_cnn_and_names_base_model(
    pretrained_name, labeled_directory, tmp_path
):
    space = pn.CNNSpace(resolution=32, width_multiplier=0.5, blocks=1, norm="batch")
    objective = pn.Objective(space, labeled_directory, estimator="params", teacher=pretrained_name)
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)

    (bundle,) = pn.train(study, labeled_directory, tmp_path, epochs=2, precision="fp32")

    metadata = read_model_metadata(bundle).to_dict()
    assert metadata["donor"]["name"] == CNN_BASE_MODEL
    assert metadata["accuracy"] > 0.9
    for key in ("architecture", "params", "macs"):
        assert metadata[key] == study.trials[0].user_attrs[key]
    feature_maps = pn.load(bundle, backbone=True)(torch.zeros(1, 3, 32, 32))
    *early_channels, last_channels = metadata["architecture"]["channels"]
    expected_channels = [*early_channels, 6 * last_channels]
    assert [feature_map.shape[1] for feature_map in feature_maps] == expected_channels
