import numpy as np
import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.estimators.supernet.network import Supernet
from optuna_probenas.estimators.supernet.paths import DROP_ALL_PROBABILITY, PathSpace


@pytest.mark.parametrize("seed", range(4))
def test_supernet_path_matches_standalone_network(seed):
    space = pn.CNNSpace(resolution=64)
    supernet = Supernet(PathSpace(space, InputShapePolicy()).create_largest_architecture())
    (architecture,) = space.sample(1, seed)
    standalone = architecture.backbone()
    images = torch.randn(4, 3, 64, 64)

    weights = supernet.get_inherited_weights(standalone)

    assert weights.keys() == dict(standalone.named_parameters()).keys()
    storages = {weight.untyped_storage().data_ptr() for weight in weights.values()}
    assert len(storages) == len(weights)
    standalone.load_state_dict(weights, strict=False)
    supernet.activate([architecture])
    features = supernet.eval()(images)[:, : architecture.get_feature_width(), 0, 0]
    torch.testing.assert_close(features, standalone(images)[-1].mean((2, 3)), atol=1e-3, rtol=1e-3)


@pytest.fixture
def supernet_with_smallest_path():
    path_space = PathSpace(pn.CNNSpace(resolution=64, norm="batch"), InputShapePolicy())
    supernet = Supernet(path_space.create_largest_architecture())
    supernet.activate([path_space.create_architecture(np.zeros_like(path_space.choice_counts))])
    return supernet


def test_ghost_batches_are_normalized_independently(supernet_with_smallest_path):
    images = torch.randn(32, 3, 64, 64)
    expected = supernet_with_smallest_path(images[:16])
    torch.testing.assert_close(supernet_with_smallest_path(images)[:16], expected)


def test_weight_decay_applies_only_to_active_weights(supernet_with_smallest_path):
    stem_weight = supernet_with_smallest_path.whole.stem[0].weight
    initial_weight = stem_weight.detach().clone()

    supernet_with_smallest_path.apply_weight_decay(0.5)

    assert torch.equal(stem_weight[:8], initial_weight[:8] / 2)
    assert torch.equal(stem_weight[8:], initial_weight[8:])


def test_path_dropout_starts_with_largest_path_and_reaches_final_rate():
    path_space = PathSpace(pn.CNNSpace(), InputShapePolicy())
    rng = np.random.default_rng(0)

    initial_paths = path_space.sample_with_dropout(20, progress=0, rng=rng)
    final_resolutions = path_space.sample_with_dropout(5000, progress=1, rng=rng)[:, 0]

    assert (initial_paths == path_space.choice_counts - 1)[:, path_space.is_nested].all()
    # The largest of four choices survives, or all are dropped and it is drawn uniformly.
    expected = 1 - DROP_ALL_PROBABILITY ** (1 / 4) + DROP_ALL_PROBABILITY / 4
    assert (final_resolutions == 3).mean() == pytest.approx(expected, abs=0.02)
