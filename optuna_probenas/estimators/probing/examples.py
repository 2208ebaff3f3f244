"""The interface of a probing task, and the examples that it generates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset

PAPER_IMAGE_SIZE = 48  # The paper gives its constants in pixels of an image with this side.


@dataclass(frozen=True, kw_only=True)
class Examples:
    """N examples of a probing task, each with a target vector for each of K image regions.

    Attributes:
        images: Shape (N, 3, S, S), with values from 0 to 1.
        regions: Shape (N, K, S, S). It is 1 on the pixels from which each target is predicted.
        targets: Shape (N, K, outputs).
        mask: Shape (N, K, outputs). It is 1 where the target is valid and 0 on padding.
        similar_regions: Shape (N, K, K). It is true for pairs of regions that are too similar to
            distinguish. None for every task but the jigsaw.
    """

    images: Tensor
    regions: Tensor
    targets: Tensor
    mask: Tensor
    similar_regions: Tensor | None = None

    @classmethod
    def from_image_targets(cls, images: Tensor, targets: Tensor) -> Examples:
        """Create examples whose only region is the whole image, from (N, outputs) `targets`."""
        regions = torch.ones(1, 1, *images.shape[2:]).expand(len(images), -1, -1, -1)
        targets = targets[:, None]
        return cls(images=images, regions=regions, targets=targets, mask=torch.ones_like(targets))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: slice | Tensor) -> Examples:
        return self._map_tensors(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> Examples:
        """Return the examples with every tensor on `device`."""
        return self._map_tensors(lambda tensor: tensor.to(device))

    def compute_region_coverage(self, feature_map: Tensor) -> Tensor:
        """Compute the fraction of each location of `feature_map` that lies in each region.

        Returns:
            A tensor of shape (N, K, height * width).
        """
        height, width = feature_map.shape[2:]
        coverage = F.adaptive_avg_pool2d(self.regions.cpu(), (height, width))
        return coverage.flatten(2).to(feature_map.device)

    def _map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Examples:
        """Apply `transform` to every tensor."""
        similar_regions = self.similar_regions
        return Examples(
            images=transform(self.images),
            regions=transform(self.regions),
            targets=transform(self.targets),
            mask=transform(self.mask),
            similar_regions=None if similar_regions is None else transform(similar_regions),
        )


@dataclass(frozen=True, kw_only=True)
class ProbingTask:
    """A small task that a network starts to learn within a few steps.

    Attributes:
        name: Key of the task's signal in a trial. It also seeds the task's examples.
        generate: ``generate(subset, image_size, count, generator)`` draws `count` examples.
        metric: ``metric(predictions, examples)`` computes the paper's metric for the task.
        higher_is_better: Whether `metric` is an accuracy and not an error.
    """

    name: str
    generate: Callable[[SearchSubset, int, int, torch.Generator], Examples]
    metric: Callable[[Tensor, Examples], Tensor]
    higher_is_better: bool


def compute_accuracy(predictions: Tensor, examples: Examples) -> Tensor:
    """Compute the top-1 accuracy of `predictions` against one-hot targets."""
    return (predictions.argmax(-1) == examples.targets.argmax(-1)).float().mean()
