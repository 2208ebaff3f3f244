"""Look up estimators by name."""

from optuna_probenas.estimators.base import Estimator
from optuna_probenas.estimators.default import DEFAULT_ESTIMATOR, NO_PROBES_ESTIMATOR
from optuna_probenas.estimators.linear_probe import dense, pooled
from optuna_probenas.estimators.linear_probe.factory import LinearProbeFactory
from optuna_probenas.estimators.paper import PAPER_ESTIMATOR
from optuna_probenas.estimators.proxies.registry import ZERO_COST_PROXIES
from optuna_probenas.estimators.supernet.estimator import OneShot
from optuna_probenas.tasks.base import Task
from optuna_probenas.utils.validation import validate_choice

EstimatorChoice = str | Estimator | OneShot

ESTIMATORS: dict[str, Estimator] = {
    estimator.name: estimator
    for estimator in (DEFAULT_ESTIMATOR, NO_PROBES_ESTIMATOR, PAPER_ESTIMATOR, *ZERO_COST_PROXIES)
}
"""The estimators that can score any backbone, by name."""

SEARCH_ONLY_ESTIMATORS = {"one-shot": OneShot(), "one-shot-greedy": OneShot(greedy=True)}
"""The estimators that need a search space, by name."""

_LINEAR_PROBES: dict[str, type[LinearProbeFactory]] = {
    pooled.NAME: pooled.PooledLinearProbe,
    dense.NAME: dense.DenseLinearProbe,
}


def resolve_estimator(choice: EstimatorChoice) -> Estimator | OneShot:
    """Return the estimator that `choice` names, or `choice` itself if it is not a name.

    Raises:
        ProbeNASError: If the name is unknown.
    """
    if isinstance(choice, Estimator | OneShot):
        return choice
    estimators: dict[str, Estimator | OneShot] = {**ESTIMATORS, **SEARCH_ONLY_ESTIMATORS}
    validate_choice("estimator", choice, estimators)
    return estimators[choice]


def create_linear_probe(task: Task, teacher: str) -> LinearProbeFactory:
    """Create the linear probe that ``estimator="default"`` means for a `PretrainedSpace`.

    Args:
        task: Selects the linear probe, by its `default_pretrained_estimator`.
        teacher: Location of the teacher. It is resolved only if the probe uses a teacher.
    """
    return _LINEAR_PROBES[task.default_pretrained_estimator].from_teacher_location(teacher)
