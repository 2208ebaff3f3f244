import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import optuna_probenas as pn
from optuna_probenas.hardware.counting import count_macs
from optuna_probenas.models.layers.attention import Attention


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, image):
        return self.function(image, *self.layers)


def make_tensor(image, *shape):
    """Return a tensor that depends on `image`, so that tracing does not fold it into a constant."""
    return image.mean().expand(shape).contiguous()


def compute_attention_macs(token_count, width):
    return 4 * token_count * width**2 + 2 * token_count**2 * width


def apply_self_attention(image, layer):
    tokens = make_tensor(image, 1, 16, 32)
    return layer(tokens, tokens, tokens, need_weights=False)[0]


def apply_cross_attention(image):
    query = make_tensor(image, 1, 2, 5, 4)
    key = make_tensor(image, 1, 2, 7, 4)
    value = make_tensor(image, 1, 2, 7, 3)
    return F.scaled_dot_product_attention(query, key, value)


def apply_einsum(image):
    left = make_tensor(image, 1, 3, 17, 11)
    right = make_tensor(image, 1, 3, 19, 11)
    return torch.einsum("bhid,bhjd->bhij", left, right)


def apply_selective_scan(image):
    inputs = make_tensor(image, 1, 6, 10)
    delta = make_tensor(image, 1, 6, 10)
    state_matrix = make_tensor(image, 6, 5)
    projection = make_tensor(image, 1, 2, 5, 10)
    return pn.selective_scan(inputs, delta, state_matrix, projection, projection)


CASES = {
    "convolution": (nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8)), 27 * 8 * 16),
    "same padding": (nn.Conv2d(3, 6, 3, padding="same", groups=3), 9 * 6 * 64),
    "transposed convolution": (nn.ConvTranspose2d(3, 5, 2, 2), 3 * 64 * 5 * 4),
    "element count": (Lambda(lambda image: image / image.numel()), 0),
    "in-place dropout": (nn.Sequential(nn.Dropout(inplace=True), nn.Linear(8, 2)), 24 * 8 * 2),
    "global attention": (
        Lambda(
            lambda image, layer: layer(make_tensor(image, 1, 4, 4, 32)),
            Attention(32, n_heads=4, head_dim=8, windowed=False),
        ),
        compute_attention_macs(16, 32),
    ),
    "windowed attention": (
        Lambda(
            lambda image, layer: layer(make_tensor(image, 1, 14, 14, 32)),
            Attention(32, n_heads=4, head_dim=8, windowed=True),
        ),
        4 * compute_attention_macs(49, 32),
    ),
    "torch attention": (
        Lambda(apply_self_attention, nn.MultiheadAttention(32, 4, batch_first=True)),
        compute_attention_macs(16, 32),
    ),
    "torch encoder": (
        Lambda(
            lambda image, layer: layer(make_tensor(image, 1, 16, 32)),
            nn.TransformerEncoderLayer(32, 4, 64, batch_first=True),
        ),
        compute_attention_macs(16, 32) + 2 * 16 * 32 * 64,
    ),
    "cross attention": (Lambda(apply_cross_attention), 2 * 5 * 7 * (4 + 3)),
    "matrix times batch": (
        Lambda(lambda image: make_tensor(image, 10, 8) @ make_tensor(image, 4, 8, 8)),
        4 * 10 * 8 * 8,
    ),
    "einsum": (Lambda(apply_einsum), 3 * 17 * 19 * 11),
    "selective scan": (Lambda(apply_selective_scan), 4 * 6 * 10 * 5),
}


@pytest.fixture(params=["fvcore", "torch.export"])
def counting_method(request):
    if request.param == "torch.export":
        request.getfixturevalue("missing_tracer")


@pytest.mark.usefixtures("counting_method")
@pytest.mark.parametrize("case", CASES)
def test_count_macs_matches_formula(case):
    model, expected = CASES[case]
    assert count_macs(model, (8, 8)) == expected


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0", "mnasnet0_5"])
def test_count_macs_matches_figure_published_by_torchvision(name):
    weights = torchvision.models.get_model_weights(name).DEFAULT
    (side,) = weights.transforms().crop_size
    mac_count = count_macs(torchvision.models.get_model(name), (side, side))
    assert mac_count / 1e9 == pytest.approx(weights.meta["_ops"], abs=0.001)


@pytest.mark.usefixtures("counting_method")
@pytest.mark.parametrize(
    ("model", "operator"),
    [
        (Lambda(lambda image: torch.fft.fft2(image).abs()), "fft"),
        (Lambda(lambda image, layer: layer(image[0])[0], nn.LSTM(8, 8)), "lstm"),
    ],
)
def test_count_macs_rejects_operator_without_handler(model, operator):
    with pytest.raises(pn.UnsupportedNetworkError, match=operator):
        count_macs(model, (8, 8))
