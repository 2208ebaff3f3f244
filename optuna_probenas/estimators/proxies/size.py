"""Parameter and MAC counts: the two baselines that any zero-cost proxy has to beat."""

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.hardware.counting import count_macs, count_parameters


def count_backbone_parameters(candidate: Candidate) -> float:
    """Count the parameters of the backbone."""
    return count_parameters(candidate.backbone)


def count_backbone_macs(candidate: Candidate) -> float:
    """Count the backbone's multiply-accumulates on a square input of the deployed size."""
    return count_macs(candidate.backbone, (candidate.input_size, candidate.input_size))
