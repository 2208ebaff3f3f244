"""Lowering of the selective scan to one standard ONNX `Scan` node, for both PyTorch exporters.

The tensors have the shapes of `sequential_scan`.
"""

from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch import Tensor, Value

from optuna_probenas.ops.autograd import AutogradContext
from optuna_probenas.ops.scan.sequential import add_broadcast_axes, advance_state, to_time_major

# `advance_state` in TorchScript IR. A body cannot read the outer graph here, so A is carried as a
# state. The value names are written to the ONNX file.
_SCAN_BODY = """
graph(%scan_h : Tensor, %scan_A : Tensor, %scan_delta : Tensor, %scan_drive : Tensor,
      %scan_B : Tensor, %scan_C : Tensor):
  %scan_exponent : Tensor = onnx::Mul(%scan_delta, %scan_A)
  %scan_decay : Tensor = onnx::Exp(%scan_exponent)
  %scan_kept : Tensor = onnx::Mul(%scan_decay, %scan_h)
  %scan_added : Tensor = onnx::Mul(%scan_B, %scan_drive)
  %scan_next_h : Tensor = onnx::Add(%scan_kept, %scan_added)
  %scan_next_A : Tensor = onnx::Identity(%scan_A)
  %scan_y : Tensor = onnx::MatMul(%scan_C, %scan_next_h)
  return (%scan_next_h, %scan_next_A, %scan_y)
"""


def dynamo_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run the scan as the higher-order operator that `torch.export` keeps as one node."""
    from torch._higher_order_ops.scan import scan

    rates = A.detach().contiguous()
    inputs = [tensor.detach() for tensor in to_time_major(u, delta, B, C)]
    initial_state = u.new_zeros(u.shape[0], *A.shape)

    def run_step(state: Tensor, step_inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        # Axes of size 1 are added here, because the body's symbolic sizes would not broadcast.
        return advance_state(rates, state, add_broadcast_axes(step_inputs))

    _, y = scan(run_step, initial_state, inputs)
    return y.squeeze(3).transpose(0, 1)


class SelectiveScan(torch.autograd.Function):
    """Appears as one operator in a TorchScript trace, while `compute_scan` supplies the values.

    The MAC counter recognizes the operator by the name of this class.
    """

    @staticmethod
    @override
    def forward(
        ctx: AutogradContext, compute_scan: Callable[..., Tensor], *inputs: Tensor
    ) -> Tensor:
        # Tracing is suspended, or the operators inside `compute_scan` would be recorded too.
        tracing_state = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            return compute_scan(*inputs)
        finally:
            torch._C._set_tracing_state(tracing_state)  # type: ignore[attr-defined]

    @staticmethod
    def symbolic(
        graph: Any, compute_scan: object, u: Value, delta: Value, A: Value, B: Value, C: Value
    ) -> Value:
        """Add the `Scan` node and its reshaping to the TorchScript exporter's `graph`."""

        def add_constant(*values: int) -> Value:
            return graph.op("Constant", value_t=torch.tensor(values))

        def add_scan_input(value: Value, broadcast_axis: int) -> Value:
            time_major = graph.op("Transpose", value, perm_i=(1, 0, 2, 3))
            return graph.op("Unsqueeze", time_major, add_constant(broadcast_axis))

        batch_size = graph.op("Gather", graph.op("Shape", u), add_constant(0))
        state_shape = graph.op("Concat", batch_size, graph.op("Shape", A), axis_i=0)
        initial_state = graph.op("ConstantOfShape", state_shape, value_t=torch.zeros(1))
        delta_u = graph.op("Mul", delta, u)
        scan_inputs = [
            add_scan_input(delta, 3),
            add_scan_input(delta_u, 3),
            add_scan_input(B, 4),
            add_scan_input(C, 3),
        ]
        *_, y = graph.op(
            "Scan",
            initial_state,
            A,
            *scan_inputs,
            body_g=torch._C.parse_ir(_SCAN_BODY),
            num_scan_inputs_i=len(scan_inputs),
            outputs=3,
        )
        y.setType(scan_inputs[0].type())
        y = graph.op("Transpose", graph.op("Squeeze", y, add_constant(3)), perm_i=(1, 0, 2, 3))
        return y.setType(u.type())
