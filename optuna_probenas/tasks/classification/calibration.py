"""Post-training calibration of a classifier: class prior correction and temperature scaling."""

import torch
import torch.nn.functional as F
from torch import Tensor

LOGIT_SCALES = 2 ** torch.linspace(-3, 3, 97)
PRIOR_WEIGHTS = tuple(tenths / 10 for tenths in range(11))


def fit_prior_weight(logits: Tensor, labels: Tensor, log_prior: Tensor) -> float:
    """Find the multiple of `log_prior` that makes each class as often predicted as it occurs.

    The loss trains a classifier as if all classes were equally likely. That does not affect a
    confident model, but an uncertain one would assign most ambiguous images to the rarest class.

    Args:
        logits: The validation logits, of shape (images, classes).
        labels: The class ID of each image.
        log_prior: The logarithm of each class's frequency in the training set, up to a constant.

    Returns:
        The weight, from 0 to 1, with which `log_prior` is added to the logits.
    """
    class_count = len(log_prior)
    label_counts = torch.bincount(labels, minlength=class_count)

    def compute_count_error(weight: float) -> int:
        predicted = (logits + weight * log_prior).argmax(1)
        return int((torch.bincount(predicted, minlength=class_count) - label_counts).abs().sum())

    return min(PRIOR_WEIGHTS, key=compute_count_error)


def fit_logit_scale(logits: Tensor, labels: Tensor) -> float:
    """Find the inverse temperature that maximizes the likelihood. It changes no prediction.

    A small validation set without errors would drive the scale to infinity. As in Platt scaling,
    one additional error is therefore assumed, and distributed over all images.

    Args:
        logits: The validation logits, of shape (images, classes).
        labels: The class ID of each image.
    """
    error_probability = 1 / (len(labels) + 2)
    best_wrong_classes = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)

    def compute_loss(scale: float) -> float:
        label_loss = F.cross_entropy(scale * logits, labels)
        error_loss = F.cross_entropy(scale * logits, best_wrong_classes)
        return torch.lerp(label_loss, error_loss, error_probability).item()

    return min(LOGIT_SCALES.tolist(), key=compute_loss)
