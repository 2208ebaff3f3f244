"""Small backbones, and shortcuts that score them on small images."""

import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.probe_data import ProbeData
from tests.support.images import make_search_subset

IMAGE_SIZE = 16


def build_plain_cnn(width=16, depth=2, activation=nn.ReLU):
    layers = [nn.Conv2d(3, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), activation()]
    for _ in range(depth):
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), activation()]
    return nn.Sequential(*layers)


def score_backbones(*backbones, **options):
    return pn.score(backbones, image_size=IMAGE_SIZE, **options)


def measure_signals(backbone, image_size=IMAGE_SIZE, **options):
    estimates = []
    pn.score([backbone], image_size=image_size, callback=estimates.append, **options)
    return estimates[0].signals


def create_candidate(backbone):
    subset = make_search_subset(None, side=2 * IMAGE_SIZE)
    data = ProbeData(subset, IMAGE_SIZE, seed=0, device=torch.device("cpu"))
    return Candidate(backbone, IMAGE_SIZE, data)
