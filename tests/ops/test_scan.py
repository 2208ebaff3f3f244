"""The selective scan's implementations, compared with a float64 reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import optuna_probenas as pn
from optuna_probenas.ops.scan.cuda import cuda_scan, load_mamba_kernel
from optuna_probenas.ops.scan.functional import directional_scan
from optuna_probenas.ops.scan.sequential import sequential_scan
from tests.support.scan_reference import (
    assert_matches_reference,
    compute_reference_scan,
    create_scan_inputs,
)

pytestmark = pytest.mark.usefixtures("two_threads")


@given(
    batch_size=st.integers(1, 3),
    group_channels=st.integers(1, 35),
    length=st.integers(1, 20),
    state_dim=st.integers(1, 17),
    groups=st.sampled_from([None, 1, 2, 4]),
)
def test_selective_scan_matches_reference_outputs_and_gradients(
    batch_size, group_channels, length, state_dim, groups
):
    channels = group_channels * (groups or 1)
    inputs = create_scan_inputs(batch_size, channels, length, state_dim, groups)
    assert_matches_reference(pn.selective_scan, inputs)


def test_selective_scan_is_accurate_on_long_slowly_decaying_sequence():
    u, delta, A, B, C, D = create_scan_inputs(1, 16, 1500, 4)
    assert_matches_reference(pn.selective_scan, [u, 0.002 * delta, A, B, C, D], tolerance=1e-4)


def test_selective_scan_matches_reference_in_float64():
    inputs = create_scan_inputs(2, 6, 9, 3, groups=2)
    assert_matches_reference(pn.selective_scan, inputs, tolerance=1e-12, dtype=torch.float64)


def test_selective_scan_accepts_constant_and_unequally_grouped_matrices():
    u, delta, A, B, C, _ = create_scan_inputs(2, 6, 5, 3, groups=2)
    assert_matches_reference(pn.selective_scan, [u, delta, A, A * 0.3, C])
    assert_matches_reference(pn.selective_scan, [u, delta, A, B, C[:, 0]])


def test_selective_scan_handles_extreme_steps_and_propagates_nan():
    u, delta, A, B, C, _ = (tensor.float() for tensor in create_scan_inputs(1, 16, 6, 4))
    delta = delta * 1e4
    expected = compute_reference_scan(u, delta, A, B, C)
    torch.testing.assert_close(pn.selective_scan(u, delta, A, B, C), expected, rtol=1e-3, atol=0.05)

    A[3, 0] = torch.nan
    channel_has_nan = pn.selective_scan(u, delta, A, B, C).isnan().any(2)[0]
    assert channel_has_nan.nonzero().tolist() == [[3]]


def test_selective_scan_preserves_bfloat16():
    inputs = [tensor.bfloat16() for tensor in create_scan_inputs(1, 16, 6, 4)]
    assert pn.selective_scan(*inputs).dtype == torch.bfloat16


def test_selective_scan_splits_batch_across_threads(monkeypatch):
    monkeypatch.setattr("optuna_probenas.ops.threading.MIN_MACS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_matches_reference(pn.selective_scan, create_scan_inputs(5, 20, 7, 4))


@pytest.mark.parametrize("argument_index", range(1, 6))
def test_selective_scan_rejects_wrong_shape(argument_index):
    inputs = create_scan_inputs(2, 8, 5, 4)
    inputs[argument_index] = inputs[argument_index][1:]
    with pytest.raises(pn.ProbeNASError, match="must have shape"):
        pn.selective_scan(*inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_directional_scan_sums_separate_scans_in_token_order(dtype):
    channels = 20
    inputs = create_scan_inputs(2, 3 * channels, 6, 4, groups=3)[:5]
    inputs = [tensor.to(dtype).requires_grad_() for tensor in inputs]
    u, delta, A, B, C = inputs
    orders = np.stack([np.random.default_rng(seed).permutation(6) for seed in range(3)])
    expected = 0
    for direction, order in enumerate(orders):
        channel_slice = slice(channels * direction, channels * (direction + 1))
        y = compute_reference_scan(
            u[:, :channels, order],
            delta[:, channel_slice, order],
            A[channel_slice],
            B[:, direction][..., order],
            C[:, direction][..., order],
        )
        expected = expected + y[..., order.argsort()]

    actual = directional_scan(
        u[:, :channels].mT,
        delta.mT.unflatten(2, (3, channels)),
        A.unflatten(0, (3, channels)).mT,
        B.permute(0, 3, 1, 2),
        C.permute(0, 3, 1, 2),
        orders,
    ).mT

    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual.sin().sum(), inputs)],
        [expected, *torch.autograd.grad(expected.sin().sum(), inputs)],
        atol=1e-3,
        rtol=1e-3,
    )


def test_load_mamba_kernel_warns_about_broken_installation(tmp_path, monkeypatch, caplog):
    (tmp_path / "mamba_ssm.py").write_text("raise OSError('libcudart.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_mamba_kernel.__wrapped__() is None
    assert "libcudart.so is missing" in caplog.text


def test_cuda_scan_passes_mamba_ssm_shapes():
    u = torch.rand(2, 5, 3, 4)
    delta = torch.rand(2, 5, 3, 4)
    A = -torch.rand(3, 6, 4)
    B = torch.rand(2, 5, 3, 6)
    C = torch.rand(2, 5, 3, 6)
    actual = cuda_scan(compute_reference_scan, u, delta, A, B, C)
    torch.testing.assert_close(actual, sequential_scan(u, delta, A, B, C))
