"""Feature distillation: predicting the teacher's embedding of each image."""

import torch
from torch import Tensor, nn

from optuna_probenas.tasks.features import fit_linear_layer


class DistillationLoss(nn.Module):
    """The mean squared error between a linear projection of the features and the teacher's.

    Args:
        width: The number of pooled features of the student.
        teacher_embeddings: One row for each of the first training images. The teacher may have
            run out of time before the others, which then have no loss.

    Attributes:
        mimic: The projection. Checkpoints store it under this name.
    """

    def __init__(self, width: int, teacher_embeddings: Tensor) -> None:
        super().__init__()
        self.teacher_embeddings = nn.Buffer(teacher_embeddings, persistent=False)
        with torch.random.fork_rng([]):
            self.mimic = nn.Linear(width, teacher_embeddings.shape[1])
        for parameter in self.mimic.parameters():
            nn.init.zeros_(parameter)

    def initialize_projection(self, features: Tensor) -> None:
        """Fit the projection in closed form to the pooled `features` of the first images."""
        image_count = min(len(features), len(self.teacher_embeddings))
        targets = self.teacher_embeddings[:image_count].float()
        fit_linear_layer(self.mimic, features[:image_count], targets)

    def forward(self, features: Tensor, image_indices: Tensor) -> Tensor:
        """Compute the loss of the pooled `features` of the training images at `image_indices`."""
        embedding_count = len(self.teacher_embeddings)
        targets = self.teacher_embeddings[image_indices.clamp(max=embedding_count - 1)]
        errors = (self.mimic(features) - targets).square().mean(1)
        embedding_mask = image_indices < embedding_count
        return (errors * embedding_mask).mean()
