"""Modules for mobile networks whose batch norms are folded into their convolutions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import has_torch_function

from optuna_probenas.models.features import pool_features
from optuna_probenas.models.layers.specs import (
    DENSE,
    DEPTHWISE,
    MIN_FEATURE_STRIDE,
    POOL,
    SQUEEZE_EXCITE,
    BlockSpec,
    LayerSpec,
    iterate_layers,
)

# The fused kernel requires one full SIMD vector. Importing `LANES` would load Numba.
MIN_FUSED_CHANNELS = 16

ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "swish": F.silu,
}


class FoldedConv(nn.Conv2d):
    """A dense or depthwise convolution with a bias, followed by its activation.

    Attributes:
        spec: The description that it was built from.
    """

    bias: nn.Parameter

    def __init__(self, spec: LayerSpec, in_channels: int) -> None:
        super().__init__(
            in_channels,
            spec.width,
            spec.kernel_size,
            stride=spec.stride,
            padding=spec.kernel_size // 2,
            groups=in_channels if spec.kind == DEPTHWISE else 1,
        )
        self.spec = spec

    @override
    def reset_parameters(self) -> None:
        # With PyTorch's smaller default gain, an untrained network's outputs vanish, and even an
        # incorrect export would match them.
        nn.init.kaiming_uniform_(self.weight)
        nn.init.uniform_(self.bias, -0.1, 0.1)

    def convolve(self, x: Tensor) -> Tensor:
        """Apply the convolution and the bias, without the activation."""
        return super().forward(x)

    def activate(self, x: Tensor) -> Tensor:
        """Apply only the activation."""
        return ACTIVATIONS[self.spec.activation](x)

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.convolve(x))


class SqueezeExcite(nn.Module):
    """Squeeze-and-excitation: scales each channel by a gate computed from the pooled input."""

    def __init__(self, spec: LayerSpec, in_channels: int) -> None:
        super().__init__()
        self.reduce = FoldedConv(spec._replace(kind=DENSE), in_channels)
        self.expand = FoldedConv(LayerSpec(DENSE, in_channels), spec.width)
        self.gate_activation = F.hardsigmoid if spec.activation == "relu" else F.sigmoid

    def compute_gate(self, x: Tensor) -> Tensor:
        """Return the (B, C, 1, 1) gate values, in [0, 1]."""
        if _uses_training_kernels(x):
            pooled = pool_features([x])[:, :, None, None]
        else:  # ONNX Runtime keeps its blocked memory layout through pooling, but not a mean.
            pooled = F.adaptive_avg_pool2d(x, 1)
        return self.gate_activation(self.expand(self.reduce(pooled)))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x * self.compute_gate(x)


class FoldedBlock(nn.ModuleList):
    """The layers of one `BlockSpec`, and its residual connection.

    Under `KernelDispatchMode`, each depthwise convolution runs as a `FusedDepthwiseConv`, together
    with the preceding convolution's bias and activation. The result is the same up to rounding.

    Attributes:
        spec: The description of the block.
    """

    def __init__(self, spec: BlockSpec, layers: Iterable[nn.Module] = ()) -> None:
        super().__init__(layers)
        self.spec = spec

    @override
    def forward(self, x: Tensor) -> Tensor:
        y = run_layers(self, x)
        return x + y if self.spec.skip else y


def run_layers(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    """Run consecutive layers of a block, on the fused kernel where that is possible."""
    pending = list(layers)
    while pending:
        fusable_layers = _select_fusable_layers(pending, x)
        if fusable_layers:
            x = _run_fused(fusable_layers, x)
            del pending[: len(fusable_layers)]
        else:
            x = pending.pop(0)(x)
    return x


def _uses_training_kernels(x: Tensor) -> bool:
    """Return whether a mode such as `KernelDispatchMode` is active, and no graph is being captured.

    `torch.export` captures under a mode too, and no captured graph can contain a Numba kernel.
    """
    is_capturing = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_capturing and has_torch_function((x,))


def _select_fusable_layers(layers: Sequence[nn.Module], x: Tensor) -> list[FoldedConv]:
    """Return the first one or two `layers` if the fused kernel can run them on `x`, else none."""
    if not (_uses_training_kernels(x) and x.is_cpu and x.dtype == torch.float32):
        return []
    convolutions = []
    for layer in layers[:2]:
        if not isinstance(layer, FoldedConv):
            break
        convolutions.append(layer)
        if layer.spec.kind == DEPTHWISE:
            return convolutions if layer.out_channels >= MIN_FUSED_CHANNELS else []
    return []


def _run_fused(layers: Sequence[FoldedConv], x: Tensor) -> Tensor:
    """Run an optional dense convolution and the depthwise convolution that follows it."""
    # Numba is slow to import.
    from optuna_probenas.ops.fused_depthwise import FusedDepthwiseConv

    depthwise = layers[-1]
    if len(layers) == 1:
        input_bias = torch.zeros_like(depthwise.bias)
        input_activation = "none"
    else:
        dense = layers[0]
        # `KernelDispatchMode` recognizes only calls that pass all seven arguments positionally.
        x = F.conv2d(
            x, dense.weight, None, dense.stride, dense.padding, dense.dilation, dense.groups
        )
        input_bias = dense.bias
        input_activation = dense.spec.activation
    return FusedDepthwiseConv.apply(
        x,
        input_bias,
        depthwise.weight,
        depthwise.bias,
        depthwise.spec.stride,
        input_activation,
        depthwise.spec.activation,
    )


class FoldedBackbone(nn.Module):
    """A sequence of folded blocks that returns its last feature map at each stride from 4 on.

    Args:
        blocks: The blocks, each with a different `source_index`.

    Attributes:
        links: The block modules. The name is part of the stored `state_dict` keys.
        inherits_weights: Marks a backbone that is initialized from pretrained weights, which are
            sensitive to quantization.
    """

    inherits_weights = True

    def __init__(self, blocks: Sequence[BlockSpec]) -> None:
        super().__init__()
        modules = {block: FoldedBlock(block) for block in blocks}
        for block, layer, in_channels in iterate_layers(blocks):
            modules[block].append(_build_layer(layer, in_channels))
        self.links = nn.ModuleList(modules.values())

    @property
    def blocks(self) -> list[FoldedBlock]:
        """The block modules, in order."""
        return cast("list[FoldedBlock]", list(self.links))

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = []
        x = images
        stride = 1
        for block in self.blocks:
            block_stride = block.spec.stride
            if block_stride > 1 and stride >= MIN_FEATURE_STRIDE:
                feature_maps.append(x)
            x = block(x)
            stride *= block_stride
        return [*feature_maps, x]


def _build_layer(spec: LayerSpec, in_channels: int) -> nn.Module:
    if spec.kind == POOL:
        return nn.AdaptiveAvgPool2d(1)
    if spec.kind == SQUEEZE_EXCITE:
        return SqueezeExcite(spec, in_channels)
    return FoldedConv(spec, in_channels)


def fold_batch_norm(norm: nn.BatchNorm2d, weight: Tensor, bias: Tensor) -> None:
    """Fold `norm`, as it acts in eval mode, into the preceding convolution's tensors in place."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight *= scale[:, None, None, None]
    bias.sub_(norm.running_mean).mul_(scale).add_(norm.bias)
