"""The training loss of a classifier."""

from collections.abc import Iterable
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.data.targets import UNLABELED, TargetBatch
from optuna_probenas.models.classifier import Classifier
from optuna_probenas.models.features import pool_features
from optuna_probenas.tasks.classification.calibration import fit_logit_scale, fit_prior_weight
from optuna_probenas.tasks.features import fit_linear_layer
from optuna_probenas.tasks.loss import (
    AffineLayer,
    AugmentedBatch,
    TaskLoss,
    create_mirror_correction,
)

INITIAL_LOGIT_MARGIN = 6.0  # Between the true class and the others, in the closed-form fit.


class BalancedSoftmaxLoss(TaskLoss):
    """Cross-entropy with logit adjustment and label smoothing.

    Classes are sampled in proportion to the square root of their size, which removes half of an
    imbalance in log space. Adding the log of that sampling prior to the logits removes the rest.

    Args:
        model: The classifier.
        labels: The class ID of each training image, or `UNLABELED`.
        label_smoothing: The weight of the sampling prior in the targets.
    """

    model: Classifier

    def __init__(self, model: Classifier, labels: Tensor, label_smoothing: float) -> None:
        super().__init__()
        self.model = model
        self.label_smoothing = label_smoothing
        self.mirror = create_mirror_correction(model.head)
        known_labels = labels[labels != UNLABELED]
        frequencies = torch.bincount(known_labels, minlength=model.head.out_features).sqrt()
        self.log_prior = nn.Buffer((frequencies / frequencies.sum()).log(), persistent=False)

    @override
    def get_heads(self) -> list[AffineLayer]:
        return [self.model.head, self.mirror]

    @override
    def forward(
        self, feature_maps: list[Tensor], batch: AugmentedBatch, targets: TargetBatch
    ) -> Tensor:
        labels = torch.as_tensor(targets, device=self.log_prior.device)
        mirror_mask = batch.mirrored.to(self.log_prior.device)[:, None]
        labeled_mask = labels != UNLABELED
        features = pool_features(feature_maps)
        logits = self.model.head(features) + mirror_mask * self.mirror(features)
        log_probabilities = (logits + self.log_prior).log_softmax(1)
        label_loss = F.nll_loss(log_probabilities, labels, ignore_index=UNLABELED, reduction="none")
        smoothing_loss = -(log_probabilities * self.log_prior.exp()).sum(1) * labeled_mask
        return torch.lerp(label_loss, smoothing_loss, self.label_smoothing).mean()

    @override
    def initialize_head(self, features: Tensor, targets: TargetBatch) -> None:
        labels = torch.as_tensor(targets, device=features.device)
        is_labeled = labels != UNLABELED
        one_hot = F.one_hot(labels[is_labeled], len(self.log_prior)).float()
        target_logits = INITIAL_LOGIT_MARGIN * (one_hot - one_hot.mean(0))
        fit_linear_layer(self.model.head, features[is_labeled], target_logits)

    @override
    @torch.no_grad()
    def calibrate_head(self, outputs: Iterable[Tensor], targets: TargetBatch) -> None:
        # The sampling prior is the square root of the class frequencies.
        log_frequencies = 2 * (self.log_prior - self.log_prior.mean())
        logits = torch.stack(list(outputs))
        labels = torch.as_tensor(targets)
        bias_shift = fit_prior_weight(logits, labels, log_frequencies.cpu()) * log_frequencies
        self.model.head.bias.add_(bias_shift)
        scale = fit_logit_scale(logits + bias_shift.cpu(), labels)
        for parameter in self.model.head.parameters():
            parameter.mul_(scale)
