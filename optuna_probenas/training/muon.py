"""The Muon optimizer (Jordan et al. 2024), which orthogonalizes each update of a weight matrix.

PyTorch's implementation rejects convolutions, and computes in bfloat16, which most CPUs emulate.
"""

import math
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.optimizer import ParamsT

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
# On a CPU, orthogonalizing whole matrices would take longer than the rest of the training step.
MAX_BLOCK_ROWS = 64


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay.

    Args:
        params: Parameter groups. A group's `lr` is the root mean square of its updates.
    """

    def __init__(self, params: ParamsT) -> None:
        super().__init__(params, {"lr": 0.0, "weight_decay": 0.0})

    @override
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonalize(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Orthogonalize blocks of rows approximately, and scale them to a root mean square of one."""
    row_count, column_count = matrix.shape
    if row_count > column_count:
        return _orthogonalize(matrix.T).T
    block_count = math.ceil(row_count / MAX_BLOCK_ROWS)
    padded = F.pad(matrix, (0, 0, 0, -row_count % block_count))
    blocks = padded.reshape(block_count, -1, column_count)
    blocks = blocks / (torch.linalg.matrix_norm(blocks, keepdim=True) + 1e-12)
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = blocks @ blocks.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        blocks = blocks.baddbmm(polynomial, blocks, beta=linear)
    return blocks.reshape(-1, column_count)[:row_count] * math.sqrt(column_count)
