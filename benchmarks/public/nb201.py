"""NAS-Bench-201 (Dong and Yang, ICLR 2020)."""

from typing import override

import torch
from torch import Tensor, nn

from benchmarks.public.layers import Backbone, create_conv_bn

CELLS_PER_STAGE = 5
EDGE_COUNT = 6
STAGE_WIDTHS = (16, 32, 64)
OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")


class Cell(nn.Module):
    """A directed acyclic graph in which each node sums the operations on its incoming edges.

    Args:
        encoding: The nodes, separated by "+". A node lists its edges as "|operation~source|".
        width: Number of channels.
    """

    def __init__(self, encoding: str, width: int) -> None:
        super().__init__()
        self.nodes = nn.ModuleList(_create_edges(node, width) for node in encoding.split("+"))

    @override
    def forward(self, x: Tensor) -> Tensor:
        node_outputs = [x]
        for node in self.nodes:
            terms = [edge(node_outputs[int(source)]) for source, edge in node.named_children()]
            node_outputs.append(sum(terms[1:], terms[0]) if terms else torch.zeros_like(x))
        return node_outputs[-1]


class ReductionBlock(nn.Module):
    """A residual block that halves the resolution and doubles the width."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        out_channels = 2 * in_channels
        self.body = nn.Sequential(
            _create_relu_conv_bn(in_channels, out_channels, 3, stride=2),
            _create_relu_conv_bn(out_channels, out_channels, 3),
        )
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2), nn.Conv2d(in_channels, out_channels, 1, bias=False)
        )

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class NB201Backbone(Backbone):
    """Returns the feature map of each of the three stages. `encoding` is that of `Cell`."""

    def __init__(self, encoding: str) -> None:
        super().__init__()
        self.feature_width = STAGE_WIDTHS[-1]
        stem = create_conv_bn(3, STAGE_WIDTHS[0], 3)
        reductions = [ReductionBlock(width) for width in STAGE_WIDTHS[:-1]]
        self.stages = nn.ModuleList()
        for first_block, width in zip([stem, *reductions], STAGE_WIDTHS, strict=True):
            cells = [Cell(encoding, width) for _ in range(CELLS_PER_STAGE)]
            self.stages.append(nn.Sequential(first_block, *cells))
        self.head = nn.Sequential(nn.BatchNorm2d(self.feature_width), nn.ReLU())

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        x = images
        feature_maps = []
        for stage in self.stages:
            x = stage(x)
            feature_maps.append(x)
        return [*feature_maps[:-1], self.head(x)]


def _create_edges(node_encoding: str, width: int) -> nn.ModuleDict:
    """Create the incoming edges of a node, keyed by the index of their source node."""
    edges = nn.ModuleDict()
    for edge in node_encoding.strip("|").split("|"):
        operation_name, source = edge.split("~")
        if operation_name != "none":
            edges[source] = _create_operation(operation_name, width)
    return edges


def _create_operation(name: str, width: int) -> nn.Module:
    if name == "skip_connect":
        return nn.Identity()
    if name == "avg_pool_3x3":
        return nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False)
    return _create_relu_conv_bn(width, width, kernel_size=int(name[-1]))


def _create_relu_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int, *, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(), create_conv_bn(in_channels, out_channels, kernel_size, stride=stride)
    )
