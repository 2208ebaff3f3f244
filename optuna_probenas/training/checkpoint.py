"""Checkpoints: the state of a training run as one safetensors file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from optuna_probenas.training.history import EpochResult
from optuna_probenas.training.tensor_files import read_tensors, serialize_tensors
from optuna_probenas.utils.files import write_atomically


@dataclass(kw_only=True)
class TrainingState:
    """Everything that is needed to resume training at the end of an epoch.

    Attributes:
        module: Holds all trained parameters, including those that only training needs.
        optimizers: The optimizers of those parameters.
        history: The results of the finished epochs.
        best_weights: The model's state dict at the best epoch. Empty before the first validation.
    """

    module: nn.Module
    optimizers: list[torch.optim.Optimizer]
    history: list[EpochResult] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def save_checkpoint(state: TrainingState, path: Path) -> None:
    """Write `state` to `path` atomically."""
    tensors = _add_prefix("model", state.module.state_dict())
    tensors |= _add_prefix("best", state.best_weights)
    for optimizer_index, optimizer in enumerate(state.optimizers):
        for parameter_index, moments in optimizer.state_dict()["state"].items():
            tensors |= _add_prefix(f"{optimizer_index}/{parameter_index}", moments)
    metadata = {"history": json.dumps([epoch.to_dict() for epoch in state.history])}
    write_atomically(path, serialize_tensors(tensors, metadata))


def load_checkpoint(state: TrainingState, path: Path) -> None:
    """Overwrite `state` with the checkpoint at `path`.

    Raises:
        ProbeNASError: If the file is missing or damaged.
    """
    tensors, metadata = read_tensors(path)
    state.history = [
        EpochResult.from_dict(epoch, source=repr(str(path)))
        for epoch in json.loads(metadata["history"])
    ]
    state.module.load_state_dict(_select_prefix("model", tensors))
    state.best_weights = _select_prefix("best", tensors)
    for optimizer_index, optimizer in enumerate(state.optimizers):
        parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        for parameter_index, parameter in enumerate(parameters):
            moments = _select_prefix(f"{optimizer_index}/{parameter_index}", tensors)
            optimizer.state[parameter] = {
                name: _match_layout(tensor, parameter) for name, tensor in moments.items()
            }


def _match_layout(tensor: Tensor, parameter: Tensor) -> Tensor:
    """Give `tensor` the device and memory format of `parameter`, as fused optimizers require."""
    if tensor.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(tensor)
    return tensor.to(parameter.device)


def _add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Invert `_add_prefix`, and drop the tensors that have another prefix."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): tensor
        for name, tensor in tensors.items()
        if name.startswith(start)
    }
