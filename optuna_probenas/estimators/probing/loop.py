"""The short training loop that the probing tasks share."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from optuna_probenas.models.features import as_feature_maps
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.preprocessing import normalize
from optuna_probenas.utils.machine_lock import compute_lock

ADAM_BETAS = (0.8, 0.95)
WARMUP_STEPS = 4
# A CPU parameter of at least this size is updated during the backward pass, while its gradient is
# still in the CPU cache.
LARGE_PARAMETER_NUMEL = 100_000


def prepare_inputs(images: Tensor) -> Tensor:
    """Convert images with values from 0 to 1 to a normalized, channels-last batch."""
    return normalize(images).contiguous(memory_format=torch.channels_last)


def extract_feature_maps(backbone: nn.Module, inputs: Tensor) -> list[Tensor]:
    """Run `backbone` on the optimized kernels and return its feature maps, finest first."""
    with KernelDispatchMode():
        return as_feature_maps(backbone(inputs))


def normalize_features(features: Tensor) -> Tensor:
    """Center (..., C) features and scale them to unit RMS, so that one head suits any network."""
    features = features - features.flatten(0, -2).mean(0)
    return features * (features.square().mean() + 1e-8).rsqrt()


def minimize_losses(
    learning_rates: Iterable[tuple[Tensor, float]],
    compute_losses: Callable[[int], Tensor],
    *,
    steps: int,
    skip_last_update: bool = False,
) -> Tensor:
    """Minimize the sum of ``compute_losses(step)`` with Adam.

    The learning rate warms up linearly, and decays to zero over the second half of the steps.

    Args:
        learning_rates: Pairs of a parameter and its peak learning rate.
        compute_losses: Returns the losses of a step, as a tensor of any fixed shape.
        steps: Number of steps.
        skip_last_update: Omit the last backward pass, which no returned loss reflects.

    Returns:
        The losses of all steps, stacked on the CPU.
    """
    hook_optimizers, step_optimizers = _create_optimizers(learning_rates)
    update_count = steps - 1 if skip_last_update else steps
    learning_rate_scale = 0.0
    loss_history = []

    def update_parameter(parameter: Tensor) -> None:
        hook_optimizers[parameter].step(learning_rate_scale)

    with contextlib.ExitStack() as hooks:
        for parameter in hook_optimizers:
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(update_parameter))
        for step in range(steps):
            learning_rate_scale = min(1, (step + 1) / WARMUP_STEPS, 2 * (steps - step) / steps)
            with compute_lock(), torch.set_grad_enabled(step < update_count):
                losses = compute_losses(step)
                if losses.requires_grad:
                    losses.sum().backward()
                    for optimizer in step_optimizers:
                        optimizer.step(learning_rate_scale)
            loss_history.append(losses.detach())  # `item()` would synchronize a GPU on every step.
    return torch.stack(loss_history).cpu()


class _FusedAdam:
    """Adam through the functional API.

    `torch.optim.Adam` imports PyTorch's compiler, which takes longer than a trial.
    """

    def __init__(self, parameters: list[Tensor], learning_rate: float) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._exp_avgs = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self._exp_avg_sqs = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self._step_counts = {parameter: parameter.new_zeros(()) for parameter in parameters}

    @torch.no_grad()
    def step(self, learning_rate_scale: float) -> None:
        """Update the parameters that have a gradient, and clear their gradients."""
        gradients = {
            parameter: parameter.grad
            for parameter in self._parameters
            if parameter.grad is not None
        }
        if not gradients:
            return
        parameters = list(gradients)
        adam(
            params=parameters,
            grads=list(gradients.values()),
            exp_avgs=[self._exp_avgs[parameter] for parameter in parameters],
            exp_avg_sqs=[self._exp_avg_sqs[parameter] for parameter in parameters],
            max_exp_avg_sqs=[],
            state_steps=[self._step_counts[parameter] for parameter in parameters],
            fused=True,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=self._learning_rate * learning_rate_scale,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None


def _create_optimizers(
    learning_rates: Iterable[tuple[Tensor, float]],
) -> tuple[dict[Tensor, _FusedAdam], list[_FusedAdam]]:
    """Create one optimizer per large CPU parameter, and one per learning rate for the others."""
    hook_optimizers = {}
    parameter_groups: dict[float, list[Tensor]] = defaultdict(list)
    for parameter, learning_rate in learning_rates:
        if parameter.is_cpu and parameter.numel() >= LARGE_PARAMETER_NUMEL:
            hook_optimizers[parameter] = _FusedAdam([parameter], learning_rate)
        else:
            parameter_groups[learning_rate].append(parameter)
    step_optimizers = [
        _FusedAdam(parameters, learning_rate)
        for learning_rate, parameters in parameter_groups.items()
    ]
    return hook_optimizers, step_optimizers
