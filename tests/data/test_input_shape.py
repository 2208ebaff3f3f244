"""The input shape that an architecture gets for a dataset."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from optuna_probenas.data.input_shape import InputShapePolicy, compute_typical_aspect_ratio


@given(st.floats(0.25, 4), st.integers(96, 320), st.sampled_from([1, 4, 12, 16]))
def test_compute_shape_keeps_area_and_aspect_ratio(aspect_ratio, resolution, patch_size):
    policy = InputShapePolicy(aspect_ratio=aspect_ratio)
    height, width = policy.compute_shape(resolution, patch_size)
    tolerance = max(patch_size, 4) / 2 + 1e-9
    assert height == pytest.approx(resolution / aspect_ratio**0.5, abs=tolerance)
    assert width == pytest.approx(resolution * aspect_ratio**0.5, abs=tolerance)
    if aspect_ratio != 1:
        assert height % patch_size == 0
        assert width % patch_size == 0


def test_typical_aspect_ratio_ignores_outliers():
    assert compute_typical_aspect_ratio([16 / 9] * 16 + [9 / 16] * 3 + [8]) == 1.78
    assert compute_typical_aspect_ratio([4 / 3, 3 / 4] * 10) == 1


@pytest.mark.parametrize(
    "policy",
    [InputShapePolicy(aspect_ratio=16 / 9), InputShapePolicy(shape=(50, 70)), InputShapePolicy()],
)
def test_every_row_and_column_affects_output(small_space, policy):
    architecture = small_space.with_resolution(70).sample(1, 0)[0].with_shape_policy(policy)
    image = torch.randn(1, 3, *architecture.input_shape, requires_grad=True)
    architecture.build(seed=0).eval()(image)[0, 0].backward()
    assert image.grad.abs().sum((0, 1, 2)).all()
    assert image.grad.abs().sum((0, 1, 3)).all()
