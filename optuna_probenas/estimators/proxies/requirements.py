"""Reject a network that lacks the components on which a zero-cost proxy is defined."""

from collections.abc import Sized

from optuna_probenas.exceptions import UnsupportedNetworkError


def require_components(components: Sized, *, estimator: str, description: str) -> None:
    """Check that a trace found at least one of the components that `estimator` needs.

    Args:
        components: What the trace found.
        estimator: Name of the estimator, for the error message.
        description: What the components are, for the error message.

    Raises:
        UnsupportedNetworkError: If `components` is empty.
    """
    if len(components) == 0:
        raise UnsupportedNetworkError(
            f"The {estimator} estimator needs a network with {description}."
        )
