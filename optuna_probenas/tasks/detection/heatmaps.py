"""Training targets of a detector: a Gaussian around each object's center, as in TTFNet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.targets import Boxes
from optuna_probenas.runtime.constants import Shape

RELATIVE_STD = 0.18  # Of a Gaussian, as a fraction of its box's side.
MIN_STD = 0.6  # In feature-map locations.
MIN_POSITIVE_VALUE = 0.05  # A location with a lower Gaussian value does not regress the box.
MAX_OBJECT_WEIGHT = 4  # The heatmap loss of a large object counts as that of this many locations.


@dataclass(frozen=True, kw_only=True)
class HeatmapTargets:
    """The targets of one image. In a batch, each tensor has an additional first axis.

    Attributes:
        heatmap: The maximum of each class's Gaussians, of shape (classes, height, width).
        heatmap_weights: The loss weight of each heatmap element. It is 0 in crowd regions.
        box_weights: The regression weight of each location, of shape (height, width). The weights
            of one object sum to at most 1.
        boxes: The box that each location regresses, of shape (height, width, 4), in feature-map
            coordinates.
    """

    heatmap: Tensor
    heatmap_weights: Tensor
    box_weights: Tensor
    boxes: Tensor

    @classmethod
    def stack(cls, targets: Sequence[Self], device: torch.device) -> Self:
        """Combine the targets of several images into a batch on `device`."""
        return cls(
            heatmap=torch.stack([target.heatmap for target in targets]).to(device),
            heatmap_weights=torch.stack([target.heatmap_weights for target in targets]).to(device),
            box_weights=torch.stack([target.box_weights for target in targets]).to(device),
            boxes=torch.stack([target.boxes for target in targets]).to(device),
        )


def build_heatmap_targets(
    annotation: Boxes, *, y: Tensor, x: Tensor, shape: Shape, class_count: int
) -> HeatmapTargets:
    """Build the targets of one augmented image.

    Args:
        annotation: The boxes of the image before augmentation.
        y: The source coordinate of each row of the augmented image, from -1 to 1.
        x: The source coordinate of each column.
        shape: The height and width of the head's output.
        class_count: The number of classes.
    """
    x_edges = warp_edges(annotation.boxes_xyxy[:, ::2], x) * shape[1]
    y_edges = warp_edges(annotation.boxes_xyxy[:, 1::2], y) * shape[0]
    all_boxes = torch.from_numpy(np.stack([x_edges, y_edges], 2).reshape(-1, 4)).float()
    class_ids = torch.tensor(annotation.class_ids)
    is_crowd = annotation.is_crowd

    heatmap_weights = torch.ones(class_count, *shape)
    crowd_boxes = all_boxes[is_crowd].round().int()
    for class_id, (x0, y0, x1, y1) in zip(class_ids[is_crowd], crowd_boxes, strict=True):
        heatmap_weights[class_id, y0:y1, x0:x1] = 0

    boxes = all_boxes[~is_crowd]
    gaussians = render_gaussians(boxes, shape)
    heatmap = merge_gaussians(gaussians, class_ids[~is_crowd], class_count)
    if len(boxes) == 0:
        return HeatmapTargets(
            heatmap=heatmap,
            heatmap_weights=heatmap_weights,
            box_weights=torch.zeros(shape),
            boxes=torch.zeros(*shape, 4),
        )

    # Each location is assigned to the object with the highest Gaussian value there.
    values, object_indices = gaussians.max(0)
    values.masked_fill_(values <= MIN_POSITIVE_VALUE, 0)
    object_totals = torch.bincount(object_indices.flatten(), values.flatten()).clamp(min=1)
    totals = object_totals[object_indices]
    heatmap_weights *= torch.where(values > 0, (MAX_OBJECT_WEIGHT / totals).clamp(max=1), 1)
    return HeatmapTargets(
        heatmap=heatmap,
        heatmap_weights=heatmap_weights,
        box_weights=values / totals,
        boxes=boxes[object_indices],
    )


def render_gaussians(boxes: Tensor, shape: Shape, relative_std: float = RELATIVE_STD) -> Tensor:
    """Render one Gaussian per box, which is 1 at the location nearest to the box's center.

    Args:
        boxes: Rows of x0, y0, x1 and y1, in feature-map coordinates.
        shape: The height and width of the feature map.
        relative_std: The standard deviation, as a fraction of the box's side.

    Returns:
        Shape (boxes, height, width).
    """

    def render_axis(starts: Tensor, ends: Tensor, length: int) -> Tensor:
        std = (relative_std * (ends - starts)).clamp(min=MIN_STD)[:, None]
        offsets = torch.arange(length) + 0.5 - (starts + ends)[:, None] / 2
        squared_distances = (offsets / std).square()
        squared_distances = squared_distances - squared_distances.amin(1, keepdim=True)
        return (-0.5 * squared_distances.clamp(max=40)).exp()

    x0, y0, x1, y1 = boxes.unbind(1)
    return render_axis(y0, y1, shape[0])[:, :, None] * render_axis(x0, x1, shape[1])[:, None]


def merge_gaussians(gaussians: Tensor, class_ids: Tensor, class_count: int) -> Tensor:
    """Return the maximum of the `gaussians` of each class, of shape (classes, height, width)."""
    heatmap = gaussians.new_zeros(class_count, *gaussians.shape[1:])
    for class_id in class_ids.unique():
        heatmap[class_id] = gaussians[class_ids == class_id].amax(0)
    return heatmap


def warp_edges(edges: np.ndarray, source_coordinates: Tensor) -> np.ndarray:
    """Map box edges along one axis from the source image to the augmented image.

    Args:
        edges: The two edges of each box, as fractions of the source image's side.
        source_coordinates: The source coordinate of each augmented pixel, from -1 to 1. They
            descend if the image was flipped.

    Returns:
        The two edges of each box in ascending order, as fractions of the augmented image's side.
    """
    sources = (source_coordinates.numpy() + 1) / 2
    destinations = np.array([0, *compute_pixel_centers(len(sources)), 1])
    if sources[0] > sources[-1]:  # np.interp requires ascending sample points.
        sources = sources[::-1]
        destinations = destinations[::-1]
    return np.sort(np.interp(edges, [0, *sources, 1], destinations), 1)
