"""AZ-NAS (Lee and Ham, CVPR 2024): expressivity, progressivity, trainability and complexity."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.estimators.base import Candidate, Estimator, Signals, compute_z_score
from optuna_probenas.estimators.proxies.requirements import require_components
from optuna_probenas.estimators.proxies.size import count_backbone_macs
from optuna_probenas.estimators.tracing import ForwardTrace, compute_gradients, trace_forward
from optuna_probenas.utils.machine_lock import compute_lock

BATCH_SIZE = 16
KAIMING_GAIN = math.sqrt(2)
MIN_SPECTRAL_NORM = 1e-2
CONTAINER_TYPES = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass(frozen=True, kw_only=True)
class _BlockCall:
    """The input and output of a block. Tokens have their channels last, and feature maps second."""

    input: Tensor
    output: Tensor
    is_token_sequence: bool = False

    def flatten_locations(self, tensor: Tensor) -> Tensor:
        """Reshape a tensor with this block's layout to (batch * locations, channels)."""
        if not self.is_token_sequence:
            tensor = tensor.movedim(1, -1)
        return tensor.flatten(0, -2)


@compute_lock()
def _measure_signals(candidate: Candidate) -> Signals:
    """Measure the four proxies of AZ-NAS on one batch of noise."""
    network = candidate.fresh(gain=KAIMING_GAIN)
    inputs = candidate.data.generate_noise(BATCH_SIZE).requires_grad_()
    trace, calls = _trace_blocks(network, inputs)
    entropies = [_compute_entropy(call.flatten_locations(call.output.detach())) for call in calls]
    entropy_gains = [after - before for before, after in itertools.pairwise(entropies)]
    generator = candidate.data.create_generator("az-nas")
    block_trainabilities = [_compute_trainability(call, generator) for call in calls]
    trainabilities = [value for value in block_trainabilities if value is not None]
    require_components(
        trainabilities, estimator="az_nas", description="blocks that keep or halve the resolution"
    )
    return {
        "expressivity": sum(entropies),
        "progressivity": 0.0 if trace.attention_calls else min(entropy_gains, default=0.0),
        "trainability": sum(trainabilities) / len(trainabilities),
        "complexity": math.log1p(count_backbone_macs(candidate)),
    }


def _sum_log_ranks(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    """Sum the log ranks, in a normal population that is fitted to the reference models."""
    z_scores = [compute_z_score(name, signals, reference_signals) for name in signals]
    return float(torch.special.log_ndtr(torch.tensor(z_scores, dtype=torch.float64)).sum())


def _trace_blocks(network: nn.Module, inputs: Tensor) -> tuple[ForwardTrace, list[_BlockCall]]:
    """Trace a forward pass, and collect the calls of the network's blocks."""
    calls = []

    def record_call(block: nn.Module, args: tuple[object, ...], output: object) -> None:
        if not (args and isinstance(args[0], Tensor) and isinstance(output, Tensor)):
            return
        if args[0].dim() >= 3 and output.dim() >= 3:
            has_layer_norm = any(isinstance(module, nn.LayerNorm) for module in block.modules())
            calls.append(_BlockCall(input=args[0], output=output, is_token_sequence=has_layer_norm))

    for block in _find_blocks(network):
        block.register_forward_hook(record_call)
    trace = trace_forward(network, inputs, detailed=True)
    if len(calls) >= 2:
        return trace, calls
    # The network has no block structure, so each stage between two feature maps is one block.
    stages = itertools.pairwise([inputs, *trace.feature_maps])
    return trace, [_BlockCall(input=before, output=after) for before, after in stages]


def _find_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost submodules that have children and are not plain containers."""
    for child in module.children():
        if isinstance(child, CONTAINER_TYPES):
            yield from _find_blocks(child)
        elif next(child.children(), None) is not None:
            yield child


def _compute_entropy(samples: Tensor) -> float:
    """Compute the entropy of the variances along the principal components of `samples`."""
    variances = torch.linalg.eigvalsh(torch.atleast_2d(samples.T.cov())).clamp_min(0)
    return float(torch.special.entr(variances / variances.sum().clamp_min(1e-20)).sum())


def _compute_trainability(call: _BlockCall, generator: torch.Generator) -> float | None:
    """Score how close the spectral norm of a block's Jacobian is to 1.

    The Jacobian is estimated by backpropagating Rademacher noise. The result is None if the
    locations of the input cannot be matched to those of the output.
    """
    output = call.output
    output_gradient = (torch.randint(2, output.shape, generator=generator) * 2 - 1).to(output)
    (input_gradient,) = compute_gradients(
        (output * output_gradient).sum(), [call.input], retain_graph=True
    )
    if not call.is_token_sequence and input_gradient.dim() == 4:
        stride, remainder = divmod(input_gradient.shape[2], output.shape[2])
        if remainder == 0:
            input_gradient = F.pixel_unshuffle(input_gradient, stride)
    input_samples = call.flatten_locations(input_gradient)
    output_samples = call.flatten_locations(output_gradient)
    if len(input_samples) != len(output_samples):
        return None
    jacobian = input_samples.T @ output_samples / len(output_samples)
    spectral_norm = max(torch.linalg.matrix_norm(jacobian, 2).item(), MIN_SPECTRAL_NORM)
    return float(2 - spectral_norm - 1 / spectral_norm)


AZ_NAS_ESTIMATOR = Estimator("az_nas", _measure_signals, _sum_log_ranks, needs_pilot=True)
