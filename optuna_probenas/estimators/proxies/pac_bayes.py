"""Three averages over random initializations, from the poster of Bowden, Csaposs and Hoffmann.

The poster draws 30 to 100 initializations on 100 or more images. These proxies draw fewer, so that
each takes about a second.
"""

from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.probing.loop import extract_feature_maps, prepare_inputs
from optuna_probenas.estimators.probing.tasks.memorization import SPLIT_SIZE
from optuna_probenas.estimators.probing.transforms import crop_images, sample_image_indices
from optuna_probenas.estimators.proxies.classification import (
    compute_logits,
    create_head_weight,
    create_labeled_batch,
)
from optuna_probenas.models.initialization import WEIGHT_LAYERS

INITIALIZATION_COUNT = 12
IMAGE_COUNT = 10
TRIPLET_MARGIN = 1.0
DROPOUT_RATE = 0.1
DROPOUT_INITIALIZATION_COUNT = 4
DROPOUT_MASK_COUNT = 5  # Per initialization.
ACCURACY_BATCH_SIZE = 20


@torch.no_grad()
def compute_contrastive_score(candidate: Candidate) -> float:
    """Compute the negative triplet loss of two crops of an image against a crop of another."""
    data = candidate.data
    generator = data.create_generator("contrastive")
    losses = []
    for draw in range(INITIALIZATION_COUNT):
        indices = sample_image_indices(data.images, IMAGE_COUNT, generator=generator).repeat(2)
        crops = crop_images(data.images, indices, size=data.image_size, generator=generator)
        inputs = prepare_inputs(crops).to(data.device)
        logits = _predict_logits(candidate, candidate.fresh(draw), inputs, draw=draw)
        anchors, positives = logits.chunk(2)
        positive_distances = _compute_cosine_distance(anchors, positives)
        negative_distances = _compute_cosine_distance(anchors, positives.roll(1, 0))
        loss = F.relu(positive_distances - negative_distances + TRIPLET_MARGIN).mean()
        losses.append(loss.item())
    return -fmean(losses)


@torch.no_grad()
def compute_mc_dropout_score(candidate: Candidate) -> float:
    """Compute the negative cosine distance by which dropping weights changes the logits."""
    inputs, _ = create_labeled_batch(candidate, batch_size=IMAGE_COUNT)
    generator = candidate.data.create_generator("dropout")
    distances = []
    for draw in range(DROPOUT_INITIALIZATION_COUNT):
        network = candidate.fresh(draw)
        weights = [
            module.weight for module in network.modules() if isinstance(module, WEIGHT_LAYERS)
        ]
        scaled_weights = [weight / (1 - DROPOUT_RATE) for weight in weights]
        clean_logits = _predict_logits(candidate, network, inputs, draw=draw)
        for _ in range(DROPOUT_MASK_COUNT):
            for weight, scaled_weight in zip(weights, scaled_weights, strict=True):
                mask = torch.rand(weight.shape, generator=generator) >= DROPOUT_RATE
                weight.copy_(scaled_weight * mask.to(weight.device))
            logits = _predict_logits(candidate, network, inputs, draw=draw)
            distances.append(_compute_cosine_distance(clean_logits, logits).mean().item())
    return -fmean(distances)


@torch.no_grad()
def compute_untrained_accuracy(candidate: Candidate) -> float:
    """Compute the mean accuracy of randomly initialized classifiers."""
    batch_count = SPLIT_SIZE // ACCURACY_BATCH_SIZE
    accuracies = []
    for draw in range(INITIALIZATION_COUNT):
        inputs, labels = create_labeled_batch(
            candidate, batch_index=draw % batch_count, batch_size=ACCURACY_BATCH_SIZE
        )
        logits = _predict_logits(candidate, candidate.fresh(draw), inputs, draw=draw)
        accuracies.append((logits.argmax(1) == labels).float().mean().item())
    return fmean(accuracies)


def _predict_logits(
    candidate: Candidate, network: nn.Module, inputs: Tensor, *, draw: int
) -> Tensor:
    """Run `network` with the random head of initialization `draw`."""
    last_map = extract_feature_maps(network, inputs)[-1]
    return compute_logits(last_map, create_head_weight(candidate, last_map, draw))


def _compute_cosine_distance(first: Tensor, second: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(first, second)
