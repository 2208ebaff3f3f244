"""Resolution of a `space` argument. This is the only module that imports a user's code."""

import importlib
import os
import sys

from optuna_probenas.exceptions import ProbeNASError, raise_if_infrastructure_error
from optuna_probenas.models.pretrained.space import BaseModelNames, PretrainedSpace
from optuna_probenas.models.registry import BUILTIN_SPACES, load_builtin_space
from optuna_probenas.models.space import Space
from optuna_probenas.utils.timm_loader import raise_if_torchvision_is_broken
from optuna_probenas.utils.validation import validate_choice


def resolve_space(space: str | Space, donors: BaseModelNames | None = None) -> Space:
    """Return the search space that a user has specified.

    Args:
        space: A `Space`, the name of a built-in space, or "module:attribute". The attribute is a
            `Space`, or a class or function that returns one. The module is imported from the
            Python path or the working directory.
        donors: The base models of the space "pretrained", or None for its default ones.

    Raises:
        ProbeNASError: If `space` cannot be resolved, or `donors` is given for another space.
    """
    if donors is not None:
        if space != "pretrained":
            raise ProbeNASError(f'donors requires the space "pretrained", but space is {space!r}.')
        return PretrainedSpace(donors)
    if isinstance(space, Space):
        return space
    if not isinstance(space, str):
        raise ProbeNASError(f"space must be a Space, such as CNNSpace(), but got {space!r}.")
    if ":" in space:
        return _import_space(space)
    validate_choice("space", space, [*BUILTIN_SPACES, "module:Class"])
    return load_builtin_space(space)()


def _import_space(reference: str) -> Space:
    """Import "module:attribute", and call the attribute if it is callable."""
    module_name, _, attribute_name = reference.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        attribute = getattr(importlib.import_module(module_name), attribute_name)
        space = attribute() if callable(attribute) else attribute
    except Exception as error:
        # Here an ImportError means a misspelled reference rather than a broken installation.
        if not isinstance(error, ImportError):
            raise_if_infrastructure_error(error)
            raise_if_torchvision_is_broken(error)
        raise ProbeNASError(
            f"Cannot load the space {reference!r}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(space, Space):
        raise ProbeNASError(f"{reference!r} is not a subclass of optuna_probenas.Space.")
    return space
