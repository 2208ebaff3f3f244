"""The CPU kernels, compared with PyTorch's operators."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from optuna_probenas.models.layers.folded import ACTIVATIONS, FoldedBlock, FoldedConv
from optuna_probenas.models.layers.specs import DENSE, DEPTHWISE, BlockSpec, LayerSpec
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.ops.resampling import resample

pytestmark = pytest.mark.usefixtures("two_threads")


def assert_dispatch_matches_pytorch(layer, x, expected_grad_fn=None):
    x.requires_grad_()
    with KernelDispatchMode():
        actual = layer(x)
    expected = layer(x)
    grad_y = torch.randn_like(expected)
    inputs = (x, *layer.parameters())
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual, inputs, grad_y)],
        [expected, *torch.autograd.grad(expected, inputs, grad_y)],
        atol=2e-3,
        rtol=1e-3,
    )
    if expected_grad_fn:
        assert type(actual.grad_fn).__name__ == expected_grad_fn


@given(
    channels=st.integers(16, 50),
    kernel_size=st.sampled_from([4, 5, 7]),
    stride=st.integers(1, 3),
    height=st.integers(1, 11),
    width=st.integers(1, 11),
    extra_padding=st.integers(0, 1),
)
def test_depthwise_conv_matches_pytorch(
    channels, kernel_size, stride, height, width, extra_padding
):
    padding = kernel_size // 2 + extra_padding
    layer = nn.Conv2d(channels, channels, kernel_size, stride, padding, groups=channels, bias=False)
    x = torch.randn(3, channels, height, width)
    assert_dispatch_matches_pytorch(layer, x, "DepthwiseConvBackward")


@given(
    batch_shape=st.sampled_from([(4, 3), (4, 60)]),
    feature_counts=st.sampled_from([(700, 400), (400, 700)]),
    bias=st.booleans(),
)
def test_onednn_linear_matches_pytorch(batch_shape, feature_counts, bias):
    in_features, out_features = feature_counts
    layer = nn.Linear(in_features, out_features, bias=bias)
    assert_dispatch_matches_pytorch(layer, torch.randn(*batch_shape, in_features))


@given(
    channels=st.integers(16, 40),
    kernel_size=st.sampled_from([1, 3, 5, 7]),
    stride=st.integers(1, 2),
    height=st.integers(1, 11),
    width=st.integers(1, 11),
    expansion_activation=st.sampled_from([None, *ACTIVATIONS]),
    activation=st.sampled_from([*ACTIVATIONS]),
)
def test_fused_depthwise_conv_matches_pytorch(
    channels, kernel_size, stride, height, width, expansion_activation, activation
):
    torch.manual_seed(0)
    specs = (LayerSpec(DEPTHWISE, channels, kernel_size, stride, activation),)
    if expansion_activation is not None:
        specs = (LayerSpec(DENSE, channels, activation=expansion_activation), *specs)
    layers = [FoldedConv(spec, channels) for spec in specs]
    block = FoldedBlock(BlockSpec(source_index=0, skip=False, layers=specs), layers)
    x = 3 * torch.randn(3, channels, height, width)
    assert_dispatch_matches_pytorch(block, x, "FusedDepthwiseConvBackward")


def test_resample_matches_grid_sample():
    images = torch.randint(255, (3, 9, 14, 3), dtype=torch.uint8)
    y = 2 * torch.rand(3, 7) - 1
    x = 2 * torch.rand(3, 20) - 1
    output = torch.empty(3, 7, 20, 3)

    resample(0, 3, images.numpy(), y.numpy(), x.numpy(), output.numpy())

    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), 3)
    expected = F.grid_sample(
        images.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    torch.testing.assert_close(output.permute(0, 3, 1, 2), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "stride": 2},
        {"kernel_size": 1, "groups": 2},
        {"kernel_size": 5, "groups": 128},
        {"kernel_size": 5, "groups": 128, "dilation": 2},
        {"kernel_size": 5, "groups": 128, "padding": "same"},
        {"kernel_size": (5, 1), "groups": 128},
    ],
)
def test_dispatch_preserves_other_convolutions(options):
    assert_dispatch_matches_pytorch(nn.Conv2d(128, 128, **options), torch.randn(2, 128, 12, 12))


def test_dispatch_allows_view_of_channels_last_tensor():
    x = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    with KernelDispatchMode():
        assert torch.equal(x.view(2, -1), x.flatten(1))
