"""Backbones from timm and torchvision, which use operators that the built-in families do not."""

import math

import pytest
import timm
import torchvision
from torch import nn

import optuna_probenas as pn

TIMM_NAMES = (
    "mobilenetv3_small_050",
    "mobilenetv4_conv_small",
    "test_efficientnet",
    "test_resnet",
    "regnetx_002",
    "ghostnet_050",
    "lcnet_035",
    "test_convnext",
    "mobilevit_xxs",
    "efficientvit_b0",
)
TORCHVISION_NAMES = ("squeezenet1_1", "mobilenet_v2", "mnasnet0_5", "shufflenet_v2_x0_5")


def build_backbone(name):
    if name in TIMM_NAMES:
        return timm.create_model(name, features_only=True)
    *layers, _ = torchvision.models.get_model(name).children()
    return nn.Sequential(*layers)


@pytest.mark.parametrize("name", TIMM_NAMES + TORCHVISION_NAMES)
def test_third_party_backbone_can_be_scored_and_measured(name):
    backbone = build_backbone(name)
    assert math.isfinite(pn.score([backbone], image_size=64)[0])
    measurement = pn.measure(backbone, (64, 96))
    assert measurement.macs > 0
    assert measurement.latency_ms > 0
    assert measurement.size_bytes > measurement.params
