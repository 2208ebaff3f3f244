"""Conversion of timm's MobileNet and EfficientNet models to a `FoldedBackbone`.

timm's classes are recognized by name, so that importing this module does not load timm.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from optuna_probenas.models.layers.folded import FoldedBackbone, fold_batch_norm
from optuna_probenas.models.layers.specs import (
    DENSE,
    DEPTHWISE,
    POOL,
    SQUEEZE_EXCITE,
    BlockSpec,
    LayerSpec,
)

_MODEL_CLASS_NAMES = ("MobileNetV3", "EfficientNet")
_BLOCK_CLASS_NAMES = (
    "ConvBnAct",
    "DepthwiseSeparableConv",
    "EdgeResidual",
    "InvertedResidual",
    "UniversalInvertedResidual",
)
_NO_OP_CLASS_NAMES = ("Identity", "DropPath")
_ACTIVATION_NAMES = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.Hardswish: "hardswish",
    nn.SiLU: "swish",
}
# By the types of a squeeze-and-excitation layer's inner activation and gate activation.
_SQUEEZE_EXCITE_ACTIVATION_NAMES = {
    (nn.ReLU, nn.Hardsigmoid): "relu",
    (nn.SiLU, nn.Sigmoid): "swish",
}


class ConversionError(Exception):
    """The model has a layer that a `FoldedBackbone` cannot represent."""


@dataclass(kw_only=True)
class _Layer:
    """A converted layer, with its tensors in the order of the folded module's parameters."""

    spec: LayerSpec
    parameters: list[Tensor]


@dataclass(kw_only=True)
class _Block:
    """A converted block."""

    layers: list[_Layer]
    skip: bool = False


@torch.no_grad()
def convert_timm_model(model: nn.Module, scale: Tensor, shift: Tensor) -> FoldedBackbone:
    """Convert a timm model to a frozen, channels-last backbone with its batch norms folded.

    Args:
        model: A MobileNet or an EfficientNet. It is not modified.
        scale: Per-channel factor of an input transform that is folded into the first convolution.
        shift: Per-channel offset of that transform.

    Returns:
        A backbone that computes the features of `model` for `images * scale + shift`, except at
        the zero-padded border of the first convolution.

    Raises:
        ConversionError: If `model` has an unsupported layer.
    """
    blocks = _merge_expansion_blocks(_convert_blocks(model))
    stem_weight, stem_bias = blocks[0].layers[0].parameters
    stem_bias += stem_weight.sum((2, 3)) @ shift
    stem_weight *= scale[:, None, None]

    specs = []
    tensors = []
    for index, block in enumerate(blocks):
        layer_specs = tuple(layer.spec for layer in block.layers)
        specs.append(BlockSpec(source_index=index, skip=block.skip, layers=layer_specs))
        for layer in block.layers:
            tensors.extend(layer.parameters)
    backbone = FoldedBackbone(specs)
    for parameter, tensor in zip(backbone.parameters(), tensors, strict=True):
        parameter.copy_(tensor)
    backbone.requires_grad_(False)
    return backbone.to(memory_format=torch.channels_last)


def _convert_blocks(model: Any) -> list[_Block]:
    """Convert the stem, the blocks and the convolutional head of a timm model."""
    if type(model).__name__ not in _MODEL_CLASS_NAMES:
        raise ConversionError(f"Unsupported model class {type(model).__name__}.")
    blocks = [_Block(layers=_convert_layers([model.conv_stem, model.bn1]))]
    for stage in model.blocks:
        for block in stage:
            if type(block).__name__ not in _BLOCK_CLASS_NAMES:
                raise ConversionError(f"Unsupported block class {type(block).__name__}.")
            layers = _convert_layers(block.children())
            blocks.append(_Block(layers=layers, skip=bool(block.has_skip)))
    if hasattr(model, "norm_head"):  # MobileNetV3 and V4 pool before their last convolution.
        pool = _Layer(spec=LayerSpec(POOL, model.num_features), parameters=[])
        layers = _convert_layers([model.conv_head, model.norm_head, model.act2])
        blocks.append(_Block(layers=[pool, *layers]))
    elif model.conv_head is not None:
        blocks.append(_Block(layers=_convert_layers([model.conv_head, model.bn2])))
    return blocks


def _merge_expansion_blocks(blocks: list[_Block]) -> list[_Block]:
    """Merge each single convolution with a following projection, so its channels can be pruned."""
    merged_blocks = blocks[:1]
    for block in blocks[1:]:
        previous = merged_blocks[-1]
        has_skip = block.skip or previous.skip
        if len(previous.layers) == 1 and _is_projection(block) and not has_skip:
            merged_blocks[-1] = _Block(layers=previous.layers + block.layers)
        else:
            merged_blocks.append(block)
    return merged_blocks


def _is_projection(block: _Block) -> bool:
    """Return whether `block` has one dense convolution, and ends on a 1×1 layer of stride 1."""
    kinds = [layer.spec.kind for layer in block.layers]
    last_spec = block.layers[-1].spec
    return kinds.count(DENSE) == 1 and last_spec.kernel_size == 1 and last_spec.stride == 1


def _convert_layers(modules: Iterable[nn.Module]) -> list[_Layer]:
    """Convert `modules`, merging each norm and activation into the preceding convolution."""
    layers: list[_Layer] = []
    for module in _flatten_modules(modules):
        module_class = type(module)
        if type(module) is nn.Conv2d:
            layers.append(_convert_convolution(module))
        elif module_class.__name__ == "SqueezeExcite":
            layers.append(_convert_squeeze_excite(module))
        elif isinstance(module, nn.BatchNorm2d):
            weight, bias = layers[-1].parameters
            fold_batch_norm(module, weight, bias)
        elif module_class in _ACTIVATION_NAMES:
            layers[-1].spec = layers[-1].spec._replace(activation=_ACTIVATION_NAMES[module_class])
        elif module_class.__name__ not in _NO_OP_CLASS_NAMES:
            raise ConversionError(f"Unsupported layer class {module_class.__name__}.")
    return layers


def _flatten_modules(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    """Expand timm's `ConvNormAct` container, and the activation inside its `BatchNormAct2d`."""
    for module in modules:
        class_name = type(module).__name__
        if class_name != "ConvNormAct":
            yield module
        if class_name in ("ConvNormAct", "BatchNormAct2d"):
            yield from _flatten_modules(module.children())


def _convert_convolution(conv: nn.Conv2d) -> _Layer:
    kernel_size = conv.kernel_size[0]
    stride = conv.stride[0]
    padding = kernel_size // 2
    is_depthwise = conv.groups == conv.in_channels == conv.out_channels
    is_supported = (
        kernel_size % 2 == 1
        and conv.kernel_size == (kernel_size, kernel_size)
        and conv.stride == (stride, stride)
        and conv.padding == (padding, padding)
        and conv.dilation == (1, 1)
        and (is_depthwise or conv.groups == 1)
    )
    if not is_supported:
        raise ConversionError(f"Unsupported convolution {conv}.")
    spec = LayerSpec(DEPTHWISE if is_depthwise else DENSE, conv.out_channels, kernel_size, stride)
    bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.clone()
    return _Layer(spec=spec, parameters=[conv.weight.clone(), bias])


def _convert_squeeze_excite(module: Any) -> _Layer:
    gate_class = type(module.gate)
    if gate_class.__name__ == "Sigmoid":  # timm defines its own class of that name.
        gate_class = nn.Sigmoid
    activation = _SQUEEZE_EXCITE_ACTIVATION_NAMES.get((type(module.act1), gate_class))
    if activation is None:
        raise ConversionError(f"Unsupported activations {module.act1} and {module.gate}.")
    spec = LayerSpec(SQUEEZE_EXCITE, module.conv_reduce.out_channels, activation=activation)
    return _Layer(spec=spec, parameters=list(module.parameters()))
