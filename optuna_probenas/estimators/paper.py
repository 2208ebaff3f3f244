"""Fan and Yang's estimator: the equally weighted sum of the six probing tasks' z-scores."""

from collections.abc import Mapping, Sequence

from optuna_probenas.estimators.base import Candidate, Estimator, Signals, compute_z_score
from optuna_probenas.estimators.probing.held_out import count_required_examples, train_and_evaluate
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS


def _measure_probing_metrics(candidate: Candidate) -> Signals:
    """Train one copy of the network per probing task, and return the tasks' metrics."""
    signals = {}
    for task in PROBING_TASKS:
        examples = candidate.data.generate_examples(task, count_required_examples(task))
        signals[task.name] = train_and_evaluate(candidate.fresh(), task, examples)
    return signals


def _sum_z_scores(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    """Sum the z-scores of the metrics, negating those of errors."""
    terms = []
    for task in PROBING_TASKS:
        z_score = compute_z_score(task.name, signals, reference_signals)
        terms.append(z_score if task.higher_is_better else -z_score)
    return sum(terms)


PAPER_ESTIMATOR = Estimator("paper", _measure_probing_metrics, _sum_z_scores, needs_pilot=True)
