"""The selective scan as a PyTorch loop, for any device and data type.

For a batch of b sequences of l tokens, with g groups of d channels and state size n, `u` and
`delta` are (b, l, g, d), `A` is (g, n, d), and `B` and `C` are (b, l, g, n).
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def sequential_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run the scan one token at a time, and return its (b, l, g, d) output."""
    state = u.new_zeros(len(u), *A.shape)
    inputs = add_broadcast_axes(to_time_major(u, delta, B, C))
    outputs = []
    for step_inputs in zip(*inputs, strict=True):
        state, y = advance_state(A, state, step_inputs)
        outputs.append(y)
    return torch.stack(outputs, 1).squeeze(3)


def to_time_major(u: Tensor, delta: Tensor, B: Tensor, C: Tensor) -> list[Tensor]:
    """Return `delta`, `delta * u`, `B` and `C` with the token axis first."""
    return [tensor.transpose(0, 1) for tensor in (delta, delta * u, B, C)]


def add_broadcast_axes(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Reshape the result of `to_time_major`, or one step of it, to match a (b, g, n, d) state."""
    delta, delta_u, B, C = inputs
    return [delta.unsqueeze(-2), delta_u.unsqueeze(-2), B.unsqueeze(-1), C.unsqueeze(-2)]


def advance_state(A: Tensor, state: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the next state and the output, given one step's inputs from `add_broadcast_axes`."""
    delta, delta_u, B, C = inputs
    state = (delta * A).exp() * state + B * delta_u
    return state, C @ state
