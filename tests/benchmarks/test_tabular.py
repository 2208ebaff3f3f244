"""The table of pruned subnetworks, and the prior that is shipped from it."""

import numpy as np
import pytest

from benchmarks.tabular.fitting import fit_prior
from benchmarks.tabular.observations import Observations
from benchmarks.tabular.replay import compute_local_tau, leave_out_datasets, replay_search
from benchmarks.tabular.table import TABLE_DIRECTORY
from optuna_probenas.models.pretrained.prior import load_prior


@pytest.fixture(scope="module")
def table():
    return Observations.read(TABLE_DIRECTORY, load_prior().sensitivities)


def test_shipped_prior_is_fitted_to_table(table):
    shipped = load_prior()
    fitted = fit_prior(table, shipped.sensitivities)
    assert fitted.weights == pytest.approx(shipped.weights, abs=1e-3)
    assert fitted.base_model_offsets == pytest.approx(shipped.base_model_offsets, abs=1e-3)


def test_compute_local_tau_ignores_pairs_of_dissimilar_latency():
    latencies = np.array([1.0, 1.2, 5.0, 6.0, 7.0])
    targets = np.array([1, 2, 3, 4, 5])
    values = np.array([8, 9, 1, 3, 2])
    assert compute_local_tau(values, targets, latencies) == (3 - 1) / 4


def test_prior_selects_better_trials_than_chance_on_left_out_datasets(table):
    error_ratios = [
        replay_search(dataset.observations, dataset.scores, dataset.priors)
        / replay_search(dataset.observations, dataset.scores, None)
        for dataset in leave_out_datasets(table)
    ]
    assert np.mean(error_ratios) < 0.97
