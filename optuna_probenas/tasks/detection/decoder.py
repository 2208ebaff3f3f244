"""Decoding of the head's map into boxes, with operators whose latency is independent of the image.

The head has one heatmap channel per class, followed by `BOX_CHANNEL_COUNT` regression channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BOX_CHANNEL_COUNT = 4  # The x and y offset of the center, and the log of the width and height.
MAX_LOG_SIDE = 7.0
NMS_IOU_THRESHOLD = 0.5


def decode_regression(columns: Tensor, rows: Tensor, regression: Tensor) -> Tensor:
    """Convert the regression channels at some feature-map locations to boxes.

    Args:
        columns: The column of each location.
        rows: The row of each location.
        regression: The regression channels, along the last axis.

    Returns:
        x0, y0, x1 and y1 along the last axis, in feature-map coordinates.
    """
    centers = torch.stack([columns, rows], -1) + 0.5 + regression[..., :2]
    half_sides = regression[..., 2:].clamp(max=MAX_LOG_SIDE).exp() / 2
    return torch.cat([centers - half_sides, centers + half_sides], -1)


class BoxDecoder(nn.Module):
    """Converts the highest heatmap peaks to boxes, and suppresses duplicates.

    Args:
        max_boxes: The number of boxes per image, unless the heatmaps have fewer elements.
    """

    output_name = "boxes"

    def __init__(self, max_boxes: int) -> None:
        super().__init__()
        self.max_boxes = max_boxes

    def forward(self, head_output: Tensor) -> Tensor:
        """Decode a head output of shape (batch, channels, height, width).

        Returns:
            Shape (batch, boxes, 6): x0, y0, x1 and y1 as fractions of the image sides, the score
            and the class ID. A suppressed box has the score 0.
        """
        _, channel_count, height, width = map(int, head_output.shape)
        class_count = channel_count - BOX_CHANNEL_COUNT
        location_count = height * width

        logits = head_output[:, :class_count]
        peaks = logits.sigmoid() * (F.max_pool2d(logits, 3, 1, 1) == logits)
        scores, indices = peaks.flatten(1).topk(min(self.max_boxes, class_count * location_count))
        class_ids, locations = _divide_with_remainder(indices, location_count)

        regression = head_output[:, class_count:].flatten(2).transpose(1, 2)
        regression = regression.gather(1, torch.stack([locations] * BOX_CHANNEL_COUNT, 2))
        rows, columns = _divide_with_remainder(locations, width)
        boxes = decode_regression(columns.float(), rows.float(), regression)
        boxes = (boxes / head_output.new_tensor([width, height] * 2)).clamp(0, 1)

        scores = scores * _compute_keep_mask(boxes, class_ids.float())
        return torch.cat([boxes, scores[..., None], class_ids[..., None].float()], 2)


def _divide_with_remainder(indices: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """Compute `divmod` of non-negative integers, without ONNX's `Mod`, which converters reject."""
    quotients = indices.div(divisor, rounding_mode="trunc")
    return quotients, indices - quotients * divisor


def _compute_keep_mask(boxes: Tensor, class_ids: Tensor) -> Tensor:
    """Return 0 for each box that overlaps a higher-scoring box of its class, and 1 otherwise.

    This is non-maximum suppression as one matrix operation. `boxes` is sorted by score.
    """
    x0, y0, x1, y1 = boxes.unbind(2)
    # The offset keeps boxes of different classes from overlapping.
    widths = _intersect_ranges(x0 + 2 * class_ids, x1 + 2 * class_ids)
    intersections = widths * _intersect_ranges(y0, y1)
    # IoU > t is equivalent to: intersection > (first area + second area) * t / (1 + t).
    scaled_areas = (x1 - x0) * (y1 - y0) * (NMS_IOU_THRESHOLD / (1 + NMS_IOU_THRESHOLD))
    excess = (intersections - scaled_areas[:, :, None]).triu(1)
    return (excess.amax(1) <= scaled_areas).float()


def _intersect_ranges(starts: Tensor, ends: Tensor) -> Tensor:
    """Return the length of the intersection of each pair of ranges."""
    min_ends = torch.minimum(ends[:, :, None], ends[:, None])
    max_starts = torch.maximum(starts[:, :, None], starts[:, None])
    return (min_ends - max_starts).relu()
