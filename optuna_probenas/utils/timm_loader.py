"""Deferred import of timm, which takes a second to load."""

import importlib
import importlib.metadata
import importlib.util
from types import ModuleType

from optuna_probenas.exceptions import InfrastructureError

_INCOMPATIBILITY_ERRORS = (RuntimeError, AttributeError, OSError)


def import_timm() -> ModuleType:
    """Import timm, after checking the torchvision that it loads."""
    import_torchvision()
    return importlib.import_module("timm")


def raise_if_torchvision_is_broken(error: Exception) -> None:
    """Check torchvision after a user's code, which may import it or timm directly, has failed.

    The exceptions of a torchvision that was built for another PyTorch have the same types as those
    of a faulty model, so only importing it again distinguishes them.

    Args:
        error: The exception of the user's code.

    Raises:
        InfrastructureError: If the import could have raised `error`, and fails now too.
    """
    if isinstance(error, _INCOMPATIBILITY_ERRORS) and importlib.util.find_spec("torchvision"):
        import_torchvision()


def import_torchvision() -> ModuleType:
    """Import torchvision.

    Raises:
        InfrastructureError: If it was built for another PyTorch. Its own error does not say so.
    """
    try:
        return importlib.import_module("torchvision")
    except _INCOMPATIBILITY_ERRORS as error:
        raise InfrastructureError(
            f"torchvision {importlib.metadata.version('torchvision')} does not work with torch"
            f" {importlib.metadata.version('torch')}. Install both from the same index:"
            " pip install --force-reinstall torch torchvision"
        ) from error
