"""A step-by-step float64 reference implementation of the selective scan, and inputs for it."""

import torch


def _expand_to_channels(matrix, u):
    batch_size, channels, length = u.shape
    if matrix.dim() == 2:
        return matrix[None, :, :, None].expand(batch_size, -1, -1, length)
    if matrix.dim() == 3:
        matrix = matrix[:, None]
    return matrix.repeat_interleave(channels // matrix.shape[1], 1)


def compute_reference_scan(u, delta, A, B, C, D=None):
    B = _expand_to_channels(B, u)
    C = _expand_to_channels(C, u)
    state = 0
    outputs = []
    for t in range(u.shape[2]):
        step = delta[:, :, t, None]
        state = (step * A).exp() * state + step * B[..., t] * u[:, :, t, None]
        outputs.append((state * C[..., t]).sum(-1))
    y = torch.stack(outputs, -1)
    return y if D is None else y + D[:, None] * u


def create_scan_inputs(batch_size, channels, length, state_dim, groups=None, seed=0):
    """Return random float64 `[u, delta, A, B, C, D]`."""
    generator = torch.Generator().manual_seed(seed)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    group_axis = () if groups is None else (groups,)
    u = sample_normal(batch_size, channels, length)
    delta = sample_normal(batch_size, channels, length).sigmoid()
    A = -sample_normal(channels, state_dim).exp()
    B = sample_normal(batch_size, *group_axis, state_dim, length)
    C = sample_normal(batch_size, *group_axis, state_dim, length)
    D = sample_normal(channels)
    return [u, delta, A, B, C, D]


def _compute_output_and_gradients(scan, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    y = scan(*inputs)
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape).to(y)
    return [y, *torch.autograd.grad((y * weights).sum(), inputs)]


def assert_matches_reference(scan, inputs, tolerance=2e-5, device="cpu", dtype=torch.float32):
    """Compare the output and every gradient, each relative to its largest element."""
    converted_inputs = [tensor.to(device, dtype) for tensor in inputs]
    actual_tensors = _compute_output_and_gradients(scan, converted_inputs)
    expected_tensors = _compute_output_and_gradients(compute_reference_scan, inputs)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual.cpu() - expected).abs().max() <= tolerance * (expected.abs().max() + 1e-3)
