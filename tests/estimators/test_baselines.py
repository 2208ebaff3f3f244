import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import optuna_probenas as pn
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.estimators.proxies.classification import (
    PYTORCH_INIT_GAIN,
    create_head_weight,
    create_labeled_batch,
)
from tests.estimators.helpers import (
    build_plain_cnn,
    create_candidate,
    measure_signals,
    score_backbones,
)


def test_paper_estimator_sums_z_scores_and_negates_errors(small_space):
    backbone = small_space.sample(1, 0)[0].backbone()
    pilot = [build_plain_cnn(4, depth=0)] * 2

    signals = measure_signals(backbone, estimator="paper", pilot=pilot)

    assert set(signals) == {task.name for task in PROBING_TASKS}
    assert all(math.isfinite(value) for value in signals.values())
    reference_signals = [dict.fromkeys(signals, value) for value in (0.0, 1.0, 2.0)]
    score = pn.ESTIMATORS["paper"].combine(dict.fromkeys(signals, 2.0), reference_signals)
    assert score == 2 - 4  # Two accuracies and four errors, each with a z-score of 1.


@pytest.mark.parametrize("name", ["nwot", "swap"])
def test_activation_pattern_is_independent_of_activation_function(name):
    in_place_relu6 = functools.partial(nn.ReLU6, inplace=True)
    activations = (nn.ReLU, nn.SiLU, nn.GELU, nn.Hardswish, in_place_relu6)
    backbones = [build_plain_cnn(depth=0, activation=activation) for activation in activations]

    assert len(set(score_backbones(*backbones, estimator=name))) == 1


def test_zero_cost_proxies_match_their_definitions_on_one_layer():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8, bias=False), nn.ReLU())
    candidate = create_candidate(backbone)
    network = candidate.fresh(gain=PYTORCH_INIT_GAIN)
    images, labels = create_labeled_batch(candidate)
    features = network(images)
    conv_weight = network[0].weight
    head_weight = create_head_weight(candidate, features)
    loss = F.cross_entropy(features.mean((2, 3)) @ head_weight.T, labels)
    weights = (conv_weight, head_weight)
    gradients = torch.autograd.grad(loss, weights)
    pairs = zip(weights, gradients, strict=True)
    patterns = (features > 0).flatten(1)
    hamming_kernel = (patterns[:, None] == patterns).sum(2) + torch.eye(len(patterns))
    # The summed logits count once for the convolution and once for the head.
    synaptic_flow = 2 * (head_weight.abs() @ conv_weight.abs().sum((1, 2, 3))).sum().item()
    expected = {
        "params": 4 * 192,
        "macs": 4 * 192 * 4,
        "grad_norm": sum(gradient.norm() for gradient in gradients).item(),
        "snip": sum((weight * gradient).abs().sum() for weight, gradient in pairs).item(),
        "synflow": math.log1p(synaptic_flow),
        "nwot": hamming_kernel.logdet().item(),
        "swap": len(patterns.T.unique(dim=0)),
    }

    actual = {name: score_backbones(backbone, estimator=name)[0] for name in expected}

    assert actual == pytest.approx(expected, rel=1e-4)
