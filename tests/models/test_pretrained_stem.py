"""Transformers and Mambas that start with a pretrained convolutional stem."""

import pytest
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.hardware.metrics import measure_model_costs
from optuna_probenas.models import patch_space
from optuna_probenas.models.features import pool_features
from optuna_probenas.pipeline import recipe_rung, sources
from optuna_probenas.schemas.selection import RecipeChoice
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.training import teacher
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.training.weight_transfer.initializer import WeightInitializer
from tests.support.constants import SMALL_SPACES
from tests.support.sample_crops import load_sample_crops

FAMILIES = ("transformer", "mamba")


@pytest.fixture
def small_stem(monkeypatch, pretrained_name):
    monkeypatch.setattr(patch_space, "STEM_BASE_MODEL", pretrained_name)
    monkeypatch.setattr(sources, "CROP_TEACHER_MODEL", pretrained_name)
    monkeypatch.setattr(
        recipe_rung, "_read_choice", lambda *_: RecipeChoice(learning_rate_factor=2)
    )
    monkeypatch.setattr(teacher, "DEFAULT_TEACHER_MODEL", pretrained_name)
    return pretrained_name


@pytest.mark.parametrize("family", FAMILIES)
def test_default_space_stores_no_stem(family):
    space = SMALL_SPACES[family]()
    (architecture,) = space.sample(1, 0)
    assert "stem" not in space.values
    assert not {"donor", "stem_blocks"} & architecture.to_dict().keys()


@pytest.mark.parametrize("space_class", [pn.TransformerSpace, pn.MambaSpace])
@pytest.mark.parametrize(("patch_size", "resolution"), [(4, 32), (8, 50), (16, 72)])
def test_stem_matches_cost_formula_and_survives_serialization(space_class, patch_size, resolution):
    space = space_class(stem="large", patch_size=patch_size, resolution=resolution, layers=4)
    (architecture,) = space.sample(1, 0)
    backbone = architecture.backbone()

    feature_maps = backbone(torch.zeros(1, 3, *architecture.input_shape))

    assert [tuple(x.shape[1:]) for x in feature_maps] == architecture.get_map_shapes()
    costs = measure_model_costs(backbone, architecture.input_shape)
    estimate = architecture.estimate_backbone_cost()
    assert (costs["params"], costs["macs"]) == (estimate.params, estimate.macs)
    assert pn.Architecture.from_json(architecture.to_json()) == architecture


def test_with_pretrained_stem_respects_specified_values():
    assert pn.MambaSpace().with_pretrained_stem().values["patch_size"] == (16,)
    assert pn.MambaSpace(patch_size=8).with_pretrained_stem().values["patch_size"] == (8,)
    assert pn.MambaSpace(stem="small").with_pretrained_stem().values["stem"] == ("small",)
    for space in (pn.MambaSpace(stem=None), pn.MambaSpace(patch_size=6), pn.CNNSpace()):
        assert "stem" not in space.with_pretrained_stem().values
    assert {"transformer_stem", "mamba_stem"} < pn.AllSpace().with_pretrained_stem().values.keys()


def test_stem_rejects_patch_size_that_is_not_its_stride():
    with pytest.raises(pn.ProbeNASError, match=r"patch_size requires .* \[4, 8, 16\]"):
        pn.TransformerSpace(stem="small", patch_size=6)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_initialized_network_passes_on_stem_features(family, small_stem):
    space = SMALL_SPACES[family]().with_pretrained_stem()
    architecture = space.from_params({"patch_size": 16})
    backbone = architecture.build(seed=0).backbone.eval()
    crops = load_sample_crops()

    WeightInitializer(space.base_models, lambda count, _: crops[:count]).initialize(
        architecture, backbone
    )

    feature_maps = backbone(preprocess_images(crops, architecture.input_shape))
    first = pool_features(feature_maps[:1])
    last = pool_features(feature_maps)[:, : first.shape[1]]
    assert feature_maps[0].square().mean().item() == pytest.approx(1, abs=0.25)
    assert nn.functional.cosine_similarity(first, last).mean() > 0.8


def test_run_adds_stem_and_search_resumes_with_it(small_stem, labeled_directory, tmp_path):
    space = SMALL_SPACES["mamba"]()
    options = {"data": labeled_directory, "out": tmp_path, "workers": 1}

    pn.run(space=space, trials=2, epochs=20, front_size=1, **options)
    study = pn.search(space, trials=3, **options)

    recommended = read_finalist_metadata(tmp_path / "models")[0]
    assert recommended.architecture.family == "mamba"
    assert recommended.base_model.name == small_stem
    assert recommended.crop_teacher == recommended.base_model
    assert recommended.beats_chance
    model = pn.load(tmp_path / "models" / f"trial-{recommended.trial_number}")
    assert model(torch.zeros(1, 3, *recommended.input_shape)).shape == (1, 3)
    assert "mamba on mobilenetv3_small_050" in (tmp_path / "report.html").read_text()
    assert ["stem" in trial.params for trial in study.trials] == [True] * 3


def test_run_keeps_stored_space_without_stem(small_stem, labeled_directory, tmp_path):
    space = SMALL_SPACES["mamba"]()
    options = {"data": labeled_directory, "out": tmp_path, "workers": 1, "trials": 1}
    pn.search(space, **options)

    pn.run(space=space, epochs=1, front_size=1, **options)

    assert read_finalist_metadata(tmp_path / "models")[0].base_model is None
