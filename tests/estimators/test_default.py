import itertools
import math

import pytest
from torch import nn

import optuna_probenas as pn
from optuna_probenas.estimators.default import (
    compute_terms,
    create_default_estimator,
    create_single_run_estimator,
)
from optuna_probenas.estimators.layer_statistics import analyze_network
from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from tests.estimators.helpers import (
    build_plain_cnn,
    create_candidate,
    measure_signals,
    score_backbones,
)
from tests.support.toy_spaces import ToySpace

WIDTH_PARAMETERS = {
    pn.CNNSpace: "width_multiplier",
    pn.TransformerSpace: "embed_dim",
    pn.MambaSpace: "hidden_dim",
}


class ResidualBlock(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class ScaledCNN(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.body = build_plain_cnn()
        self.factor = factor

    def forward(self, x):
        return self.body(x) * self.factor


class CNNWithDeadBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.connected = build_plain_cnn()
        self.discarded = build_plain_cnn(64)
        self.zeroed = build_plain_cnn()

    def forward(self, x):
        self.discarded(x)
        return self.connected(x) + 0 * self.zeroed(x)


class TorchTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patch_embedding = nn.Conv2d(3, 16, 4, stride=4)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x):
        tokens = self.patch_embedding(x).view(len(x), 16, -1).mT
        return self.encoder(tokens).mT.unflatten(2, (4, 4))


def analyze_layers(backbone):
    candidate = create_candidate(backbone)
    return analyze_network(candidate.fresh(), candidate.data).layers


def test_effective_rank_is_limited_by_narrowest_previous_layer():
    widths = (3, 16, 1, 16, 16)
    convs = [nn.Conv2d(*channels, 1) for channels in itertools.pairwise(widths)]

    ranks = [layer.effective_rank for layer in analyze_layers(nn.Sequential(*convs))]

    assert ranks[0] == pytest.approx(3, abs=0.1)
    assert 1.5 < ranks[1] <= 3
    assert ranks[2:] == pytest.approx([1, 1], abs=1e-3)


def test_kernel_size_is_limited_by_input_size():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 7, stride=8, padding=3), nn.Conv2d(8, 8, 7, padding=3))
    assert [layer.kernel_size for layer in analyze_layers(backbone)] == [7, 2]


def test_score_increases_with_expansion_width():
    def build_backbone(hidden_channels):
        return nn.Sequential(
            build_plain_cnn(16, depth=0),
            nn.Conv2d(16, hidden_channels, 1),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, 16, 1),
        )

    scores = score_backbones(*map(build_backbone, (32, 64, 128)))
    assert all(wider - narrower > 0.1 for narrower, wider in itertools.pairwise(scores))


def test_chaos_term_is_positive_only_for_deep_network_without_skip_connections():
    def compute_chaos(backbone):
        return compute_terms(measure_signals(backbone))["chaos"]

    deep = build_plain_cnn(16, depth=30)
    blocks = [ResidualBlock(deep[start : start + 3]) for start in range(3, len(deep), 3)]

    assert compute_chaos(deep) > 3
    assert compute_chaos(nn.Sequential(deep[:3], *blocks)) == 0
    assert compute_chaos(build_plain_cnn()) == 0


def test_score_increases_with_width_depth_and_resolution():
    baseline, wider, deeper = score_backbones(
        build_plain_cnn(8, depth=1), build_plain_cnn(32, depth=1), build_plain_cnn(8, depth=3)
    )
    assert wider > baseline
    assert deeper > baseline
    assert score_backbones(build_plain_cnn(8, depth=1), input_size=32)[0] > baseline


def test_batch_norm_signal_requires_batch_norm_in_half_of_layers():
    mostly_unnormalized = nn.Sequential(
        build_plain_cnn(8, depth=0), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
    )
    assert measure_signals(build_plain_cnn(), estimator="no_probes")["batch_norm"] == 1
    assert measure_signals(mostly_unnormalized, estimator="no_probes")["batch_norm"] == 0


def test_resolution_has_diminishing_returns():
    scores = {
        size: score_backbones(build_plain_cnn(8, depth=1), input_size=size)[0]
        for size in (8, 16, 128, 256)
    }
    assert scores[16] - scores[8] > 2 * (scores[256] - scores[128]) > 0


def test_score_increases_with_width_in_every_family(small_space):
    space_class = type(small_space)
    name = WIDTH_PARAMETERS[space_class]
    width = small_space.values[name][0]
    spaces = [space_class(**small_space.values | {name: value}) for value in (width, 2 * width)]

    narrow, wide = pn.score([space.sample(1, 0)[0].backbone() for space in spaces])

    assert wide > narrow


def test_probing_signals_show_learning_and_depend_on_data(image_directory):
    estimator = create_default_estimator(ProbingBudget(examples=2, steps=32))

    user_signals = measure_signals(build_plain_cnn(64), data=image_directory, estimator=estimator)
    bundled_signals = measure_signals(build_plain_cnn(64), estimator=estimator)

    assert all(user_signals[task.name] > 0.3 for task in PROBING_TASKS)
    assert user_signals["memorisation"] != bundled_signals["memorisation"]


def test_larger_budget_averages_independent_runs():
    backbone = ToySpace().sample(1, 0)[0].backbone()

    def measure(estimator):
        return measure_signals(backbone, image_size=48, estimator=estimator)

    budget = ProbingBudget(examples=4, steps=8)
    first, second = (measure(create_single_run_estimator(run)) for run in budget.split_into_runs())
    averaged = measure(create_default_estimator(budget))

    assert first == measure(create_default_estimator(ProbingBudget(examples=2, steps=8)))
    assert first["jigsaw"] != second["jigsaw"]
    assert averaged["jigsaw"] == pytest.approx((first["jigsaw"] + second["jigsaw"]) / 2)


def test_score_ignores_layers_that_affect_no_output():
    (expected,) = score_backbones(build_plain_cnn())
    assert score_backbones(CNNWithDeadBranches())[0] == pytest.approx(expected, abs=0.1)


def test_disconnected_network_ranks_last_and_diverging_network_scores_negative_infinity():
    tiny, disconnected, diverging = score_backbones(
        build_plain_cnn(4, depth=0), ScaledCNN(0.0), ScaledCNN(math.inf)
    )
    assert tiny > disconnected > diverging == -math.inf


def test_trace_records_layers_inside_multihead_attention():
    layers = analyze_layers(TorchTransformer())

    assert [layer.out_channels for layer in layers] == [16, 48, 16, 32, 16]
    assert score_backbones(TorchTransformer()) == score_backbones(TorchTransformer())
    for name in ("ac", "hi", "hc", "dss"):
        assert score_backbones(TorchTransformer(), estimator=name)[0] > 0
