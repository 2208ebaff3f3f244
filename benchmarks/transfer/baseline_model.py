"""The model and the loss of the fine-tuning baseline."""

import functools
import math
from typing import Any, cast, override

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.runtime.constants import PIXEL_MEAN, PIXEL_STD, Shape
from optuna_probenas.tasks.classification.loss import INITIAL_LOGIT_MARGIN
from optuna_probenas.tasks.features import fit_linear_layer

DROPOUT = 0.2
HEAD_FIT_BATCH_SIZE = 64
LABEL_SMOOTHING = 0.1
DISTILLATION_WEIGHT = 5.0


class BaselineClassifier(nn.Module):
    """A pretrained timm model with a new head.

    It converts the package's input normalization to the one that the model was pretrained with.

    Args:
        timm_name: Name of the model.
        num_classes: Number of classes.
        embedding_dim: Output width of `projection`, which predicts a teacher's embedding.
    """

    def __init__(self, timm_name: str, *, num_classes: int, embedding_dim: int) -> None:
        super().__init__()
        model = timm.create_model(
            timm_name, pretrained=True, num_classes=num_classes, drop_rate=DROPOUT
        )
        # `nn.Module` does not declare the methods that all timm models share.
        self.model = cast(Any, model)
        mean = torch.tensor(self.model.pretrained_cfg["mean"])
        std = torch.tensor(self.model.pretrained_cfg["std"])
        self.input_scale = nn.Buffer((PIXEL_STD / std)[:, None, None])
        self.input_shift = nn.Buffer(((PIXEL_MEAN - mean) / std)[:, None, None])
        self.projection = nn.Linear(self.model.head_hidden_size, embedding_dim)
        nn.init.zeros_(self.projection.weight)

    @torch.no_grad()
    def fit_head(self, images: Tensor, labels: Tensor) -> None:
        """Fit the classifier layer by ridge regression, as the package does.

        The batch norms use the statistics of each batch, as they will in the first step.
        """
        self.eval()
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train()
        batches = images.tensor_split(math.ceil(len(images) / HEAD_FIT_BATCH_SIZE))
        features = torch.cat([self.extract_features(batch) for batch in batches])
        head = self.model.get_classifier()
        one_hot = F.one_hot(labels, head.out_features).float()
        fit_linear_layer(head, features, INITIAL_LOGIT_MARGIN * (one_hot - one_hot.mean(0)))

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the pooled features that the classifier layer takes."""
        feature_map = self.model.forward_features(images * self.input_scale + self.input_shift)
        return self.model.forward_head(feature_map, pre_logits=True)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Apply the classifier layer to the result of `extract_features`."""
        return self.model.get_classifier()(features)

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.compute_logits(self.extract_features(images))


class BaselineLoss(nn.Module):
    """Cross-entropy with optional feature distillation.

    It includes the classifier's forward pass, so that one CUDA graph can capture both.
    """

    def __init__(self, classifier: BaselineClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    @override
    def forward(
        self, images: Tensor, labels: Tensor, teacher_embeddings: Tensor | None = None
    ) -> Tensor:
        features = self.classifier.extract_features(images)
        logits = self.classifier.compute_logits(features)
        loss = F.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
        if teacher_embeddings is None:
            return loss
        distillation_loss = F.mse_loss(self.classifier.projection(features), teacher_embeddings)
        return loss + DISTILLATION_WEIGHT * distillation_loss


@functools.cache
def export_timm_model(timm_name: str, input_shape: Shape, num_classes: int) -> bytes:
    """Export a timm model with random weights, which has the latency of a fine-tuned one."""
    return convert_to_onnx(timm.create_model(timm_name, num_classes=num_classes), input_shape)
