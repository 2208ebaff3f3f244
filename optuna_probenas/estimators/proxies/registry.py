"""The zero-cost proxies as estimators."""

import functools
from collections.abc import Callable, Mapping, Sequence

from optuna_probenas.estimators.base import Candidate, Estimator, Signals
from optuna_probenas.estimators.proxies import (
    activations,
    attention,
    pac_bayes,
    saliency,
    size,
    synaptic_flow,
)
from optuna_probenas.estimators.proxies.az_nas import AZ_NAS_ESTIMATOR
from optuna_probenas.utils.machine_lock import compute_lock


def _create_estimator(name: str, proxy: Callable[[Candidate], float]) -> Estimator:
    """Create a picklable estimator whose only signal, and score, is the value of `proxy`."""
    return Estimator(name, functools.partial(_measure_proxy, name, proxy), _get_only_signal)


def _measure_proxy(name: str, proxy: Callable[[Candidate], float], candidate: Candidate) -> Signals:
    with compute_lock():
        return {name: float(proxy(candidate))}


def _get_only_signal(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    (value,) = signals.values()
    return value


ZERO_COST_PROXIES = (
    _create_estimator("params", size.count_backbone_parameters),
    _create_estimator("macs", size.count_backbone_macs),
    _create_estimator("grad_norm", saliency.compute_grad_norm),
    _create_estimator("snip", saliency.compute_snip),
    _create_estimator("grasp", saliency.compute_grasp),
    _create_estimator("fisher", saliency.compute_fisher),
    _create_estimator("synflow", synaptic_flow.compute_synflow),
    _create_estimator("nwot", activations.compute_nwot),
    _create_estimator("zen", activations.compute_zen_score),
    _create_estimator("zico", saliency.compute_zico),
    _create_estimator("meco", activations.compute_meco),
    _create_estimator("swap", activations.compute_swap_score),
    AZ_NAS_ESTIMATOR,
    _create_estimator("dss", synaptic_flow.compute_dss),
    _create_estimator("ac", attention.compute_attention_confidence),
    _create_estimator("hi", attention.compute_head_importance),
    _create_estimator("hc", attention.compute_head_confidence),
    _create_estimator("contrastive", pac_bayes.compute_contrastive_score),
    _create_estimator("mc_dropout", pac_bayes.compute_mc_dropout_score),
    _create_estimator("untrained_accuracy", pac_bayes.compute_untrained_accuracy),
)
