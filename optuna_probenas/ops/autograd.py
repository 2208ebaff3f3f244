"""The type of the context object that this package's autograd functions receive."""

from typing import Protocol

from torch import Tensor


class AutogradContext(Protocol):
    """The `ctx` of a `torch.autograd.Function`. PyTorch's `FunctionCtx` omits these attributes."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    # The integer arguments of the forward pass, such as a stride.
    settings: tuple[int, ...]

    def save_for_backward(self, *tensors: Tensor) -> None:
        """Save `tensors` as `saved_tensors`."""
