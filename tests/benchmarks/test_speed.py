from unittest.mock import patch

import pytest
import torch

import optuna_probenas as pn
from benchmarks.speed.baseline import use_pytorch_defaults
from benchmarks.speed.baseline_scans import (
    create_scan_inputs,
    run_mambapy_scan,
    run_precomputed_scan,
)
from optuna_probenas.ops.scan.sequential import sequential_scan


@pytest.mark.parametrize("scan", [sequential_scan, run_precomputed_scan])
def test_baseline_scans_match_mambapy(scan):
    inputs = create_scan_inputs(batch_size=2, length=9, groups=2, channels=4, state_dim=3)
    torch.testing.assert_close(scan(*inputs), run_mambapy_scan(*inputs))


def test_use_pytorch_defaults_trains_with_adamw_and_preserves_scores(small_space):
    backbones = [small_space.sample(1, 0)[0].backbone()]
    with (
        use_pytorch_defaults(run_mambapy_scan),
        patch.object(torch.optim, "AdamW", wraps=torch.optim.AdamW) as adamw,
    ):
        baseline_scores = pn.score(backbones)
    assert adamw.called
    assert pn.score(backbones) == pytest.approx(baseline_scores, abs=0.05)
