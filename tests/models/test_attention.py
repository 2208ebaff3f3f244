import pytest
import torch

from optuna_probenas.models.layers.attention import Attention


@pytest.mark.parametrize(("side", "window_size"), [(14, 7), (12, 6), (9, 5)])
def test_window_attention_equals_global_attention_within_each_window(side, window_size):
    window_attention = Attention(8, n_heads=2, head_dim=4, windowed=True)
    global_attention = Attention(8, n_heads=2, head_dim=4, windowed=False)
    global_attention.load_state_dict(window_attention.state_dict())
    tokens = torch.randn(2, side, side, 8)

    output = window_attention(tokens)

    window_slices = (slice(0, window_size), slice(window_size, side))
    for rows in window_slices:
        for columns in window_slices:
            expected = global_attention(tokens[:, rows, columns])
            torch.testing.assert_close(output[:, rows, columns], expected)
