import pytest
import torch

from optuna_probenas.tasks.classification.calibration import fit_logit_scale


@pytest.mark.parametrize("overconfidence", [0.4, 1.0, 3.0])
def test_fit_logit_scale_inverts_a_wrong_scale(overconfidence):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3000, 5, generator=generator)
    labels = logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    scale = fit_logit_scale(overconfidence * logits, labels)
    assert overconfidence * scale == pytest.approx(1, abs=0.1)


def test_fit_logit_scale_stays_uncertain_on_small_error_free_set():
    logits = 6 * torch.eye(3).repeat(6, 1)
    labels = torch.arange(18) % 3
    probabilities = (fit_logit_scale(logits, labels) * logits).softmax(1)
    assert 0.85 < probabilities.max() < 0.97
