"""Value sets, distributions, and the mapping from parameters to architectures."""

import itertools
import subprocess
import sys

import numpy as np
import optuna
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FixedTrial

import optuna_probenas as pn
from optuna_probenas.models.registry import BUILTIN_SPACES, load_builtin_space
from optuna_probenas.models.space_loading import resolve_space

PAPER_VALUES = {
    pn.CNNSpace: {
        "resolution": {224, 192, 160, 128},
        "width_multiplier": {0.5, 0.75, 1.0, 1.1},
        "stem_channels": {16, 24, 32},
        "blocks": {1, 2, 3},
        "expansion": {3, 4, 6},
        "kernel_size": {3, 5, 7},
        "channels": {16, 24, 32, 48, 64, 96, 128},
        "norm": {"batch", "group"},
        "activation": {"relu", "swish"},
        "skip": {True, False},
    },
    pn.TransformerSpace: {
        "resolution": {224},
        "patch_size": {4, 8, 16},
        "embed_dim": {48, 64, 80, 96},
        "layers": {6, 8, 10, 12},
        "blocks": {1, 2, 3},
        "heads": {2, 3, 4, 6},
        "mlp_ratio": {3.0, 3.5, 4.0},
        "qkv_dim": {32, 48, 64},
        "attention": {"global", "window"},
    },
    pn.MambaSpace: {
        "resolution": {224},
        "patch_size": {4, 8, 16},
        "hidden_dim": {48, 64, 80, 96},
        "layers": {6, 8, 10, 12},
        "state_dim": {8, 12, 16},
        "expansion": {1.5, 2.0, 2.5},
        "block_type": {"mamba", "mlp_mixer", "hybrid"},
        "scan_directions": {2, 4},
    },
}


def create_random_trial(seed):
    return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()


def suggest_with_stage_values(space, name, stage_values, other_params):
    trial = create_random_trial(0)
    space.suggest(trial)
    stage_params = {
        f"stage{number}_{name}": value for number, value in enumerate(stage_values, start=1)
    }
    return space.suggest(FixedTrial(trial.params | stage_params | other_params))


@torch.no_grad()
def compute_logits(architecture):
    model = architecture.build(seed=0).eval()
    generator = torch.Generator().manual_seed(0)
    return model(torch.randn(1, 3, *architecture.input_shape, generator=generator)).tolist()


def has_effect_on_logits(space, param_name):
    for seed in range(100):
        trial = create_random_trial(seed)
        architecture = space.suggest(trial)
        other_trial = create_random_trial(seed + 1000)
        space.suggest(other_trial)
        changed_params = trial.params | {param_name: other_trial.params[param_name]}
        changed_architecture = space.suggest(FixedTrial(changed_params))
        if architecture != changed_architecture:
            return compute_logits(architecture) != compute_logits(changed_architecture)
    return False


@pytest.mark.parametrize("space_class", PAPER_VALUES)
def test_default_values_match_paper(space_class):
    values = {name: set(choices) for name, choices in space_class().values.items()}
    assert values == PAPER_VALUES[space_class]


@pytest.mark.parametrize("name", BUILTIN_SPACES)
def test_suggest_draws_every_param_and_can_be_replayed(name):
    space = resolve_space(name)
    trial = create_random_trial(0)
    architecture = space.suggest(trial)
    assert type(space) is load_builtin_space(name)
    assert trial.distributions == space.distributions
    assert space.contains(trial.params)
    assert space.suggest(FixedTrial(trial.params)) == architecture


def test_registry_imports_without_pytorch():
    script = "import sys, optuna_probenas.models.registry; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_evenly_spaced_values_become_stepped_distributions():
    cnn_distributions = pn.CNNSpace().distributions
    assert cnn_distributions["stage1_kernel_size"] == IntDistribution(3, 7, step=2)
    assert cnn_distributions["stage1_expansion"] == CategoricalDistribution((3, 4, 6))
    assert pn.MambaSpace().distributions["expansion"] == FloatDistribution(1.5, 2.5, step=0.5)


def test_keywords_replace_value_sets():
    space = pn.CNNSpace(resolution=96, kernel_size=np.array([9, 3]), channels=[8, 16])
    architectures = space.sample(20, seed=0)
    assert {architecture.input_size for architecture in architectures} == {96}
    assert {size for architecture in architectures for size in architecture.kernel_size} == {3, 9}


@pytest.mark.parametrize(
    ("space_class", "value_sets", "message"),
    [
        (pn.CNNSpace, {"kernel": 3}, "Did you mean 'kernel_size'"),
        (pn.CNNSpace, {"kernel_size": [4]}, "odd"),
        (pn.CNNSpace, {"resolution": []}, "one or more"),
        (pn.CNNSpace, {"norm": "layer"}, "batch"),
        (pn.TransformerSpace, {"layers": 13}, "cannot be split"),
        (pn.MambaSpace, {"scan_directions": 3}, r"\[2, 4\]"),
    ],
)
def test_space_rejects_invalid_value_set(space_class, value_sets, message):
    with pytest.raises(pn.ProbeNASError, match=message):
        space_class(**value_sets)


@given(st.integers(0, 10**6))
def test_suggest_satisfies_rules_between_hyperparameters(seed):
    channels = pn.CNNSpace(width_multiplier=1.0).suggest(create_random_trial(seed)).channels
    assert list(channels) == sorted(set(channels))
    trial = create_random_trial(seed)
    assert sum(pn.TransformerSpace().suggest(trial).blocks) == trial.params["layers"]


def test_cnn_space_preserves_increasing_channels():
    space = pn.CNNSpace(width_multiplier=1.0)
    for channels in itertools.combinations(space.values["channels"], 4):
        assert suggest_with_stage_values(space, "channels", channels, {}).channels == channels


def test_transformer_space_preserves_blocks_that_sum_to_layers():
    space = pn.TransformerSpace()
    for blocks in itertools.product((1, 2, 3), repeat=4):
        if sum(blocks) in space.values["layers"]:
            architecture = suggest_with_stage_values(
                space, "blocks", blocks, {"layers": sum(blocks)}
            )
            assert architecture.blocks == blocks


def test_inactive_hyperparameters_do_not_distinguish_architectures():
    mixer_space = pn.MambaSpace(
        block_type="mlp_mixer", patch_size=16, layers=6, expansion=2.0, hidden_dim=48
    )
    assert len(set(mixer_space.sample(20, 0))) == 1
    assert not any(architecture.skip for architecture in pn.CNNSpace(blocks=1).sample(20, 0))
    transformers = pn.TransformerSpace(patch_size=16).sample(20, 0)
    assert {architecture.attention[1:] for architecture in transformers} == {("global",) * 3}


@pytest.mark.parametrize(
    "space",
    [
        pn.CNNSpace(),
        # The last stage has 7×7 tokens at 224 pixels, so its windows matter only above that.
        pn.TransformerSpace(resolution=(224, 256), embed_dim=(8, 16)),
        pn.MambaSpace(resolution=(32, 64)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_param_affects_logits(space):
    unused_names = [name for name in space.distributions if not has_effect_on_logits(space, name)]
    assert unused_names == []


def test_all_space_searches_several_families_in_one_study():
    space = pn.AllSpace(cnn=pn.CNNSpace(resolution=96), mamba=None)
    assert {name.split("_")[0] for name in space.distributions} == {"family", "cnn", "transformer"}
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    families = set()
    for _ in range(8):
        trial = study.ask()
        architecture = space.suggest(trial)
        family = architecture.family
        assert trial.distributions == space.distributions
        assert trial.params["family"] == family
        params = {name.removeprefix(f"{family}_"): value for name, value in trial.params.items()}
        assert space.spaces[family].suggest(FixedTrial(params)) == architecture
        families.add(family)
    assert families == {"cnn", "transformer"}


def test_all_space_has_three_default_families():
    families = {architecture.family for architecture in pn.AllSpace().sample(20, 0)}
    assert families == {"cnn", "transformer", "mamba"}


def test_all_space_rejects_class_instead_of_instance():
    with pytest.raises(pn.ProbeNASError, match="requires one or more Space instances"):
        pn.AllSpace(cnn=pn.CNNSpace)
