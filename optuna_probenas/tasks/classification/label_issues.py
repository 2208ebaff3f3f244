"""Detection of training images whose label disagrees with the labels of similar images."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.utils.ridge import predict_leave_one_out

RIDGE_PENALTY = 30.0  # For embeddings with a mean variance of one.
MIN_MARGIN = 0.5  # By which another class's predicted indicator must exceed that of the label.


class SuggestedLabel(NamedTuple):
    """The index of an image, and a class that is more probable than its label."""

    image_index: int
    class_id: int


def suggest_labels(embeddings: Tensor, labels: Tensor) -> list[SuggestedLabel]:
    """Find probably mislabeled images by leave-one-out ridge regression on their embeddings.

    The trained model cannot find them, because it has memorized the wrong labels too.

    Args:
        embeddings: Teacher embeddings, of shape (images, dimensions).
        labels: The class ID of each image.

    Returns:
        The suggestions, in descending order of margin.
    """
    features = F.pad(embeddings - embeddings.mean(0), (0, 1), value=1.0)  # With an intercept.
    scores = predict_leave_one_out(
        features.double(), F.one_hot(labels).double(), penalty=RIDGE_PENALTY
    )
    best_scores, best_classes = scores.max(1)
    margins = best_scores - scores.gather(1, labels[:, None])[:, 0]
    issue_count = int((margins > MIN_MARGIN).sum())
    indices = margins.argsort(descending=True)[:issue_count].tolist()
    return [SuggestedLabel(index, int(best_classes[index])) for index in indices]
