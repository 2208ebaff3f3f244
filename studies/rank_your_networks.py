"""Compute the zero-cost score and the latency of your own networks, without a study.

python studies/rank_your_networks.py
"""

import itertools

from torch import nn

import optuna_probenas as pn


def build_backbone(*widths):
    """Build a stack of stride-2 convolutions with these output widths."""
    layers = []
    for in_channels, out_channels in itertools.pairwise((3, *widths)):
        conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1)
        layers += [conv, nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(*layers)


backbones = {
    "narrow": build_backbone(8, 16, 32),
    "wide": build_backbone(32, 64, 128),
    "bottleneck": build_backbone(32, 4, 128),
}
scores = pn.score(list(backbones.values()), input_size=128)
for (name, backbone), score in zip(backbones.items(), scores, strict=True):
    cost = pn.measure(backbone, input_size=128)
    print(f"{name}: score {score:.2f}, {cost.macs / 1e6:.1f} M MACs, {cost.latency_ms:.2f} ms")
