"""Selection of the PyTorch device."""

import logging

import torch

from optuna_probenas.exceptions import ProbeNASError, format_error
from optuna_probenas.utils.validation import validate_choice

logger = logging.getLogger(__name__)


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return the device for scoring and training.

    Args:
        device: "cpu", "cuda" or "cuda:N". With None, a GPU if one works, and otherwise the CPU.

    Raises:
        ProbeNASError: If `device` is unknown, or names a GPU that does not work.
    """
    if device is None:
        return _select_default_device()
    device_type = str(device).partition(":")[0]
    validate_choice("device", device_type, ("cpu", "cuda"))
    if device_type == "cuda" and (reason := _find_gpu_error(device)):
        raise ProbeNASError(f"The device {str(device)!r} is not available. {reason}")
    return torch.device(device)


def _select_default_device() -> torch.device:
    reason = _find_gpu_error("cuda")
    if reason is None:
        return torch.device("cuda")
    if torch.cuda.is_available():
        logger.warning("Using the CPU, because the GPU does not work. %s", reason)
    return torch.device("cpu")


def _find_gpu_error(device: str | torch.device) -> str | None:
    """Return why `device` cannot run a kernel, or None if it can.

    `torch.cuda.is_available()` is also true for a GPU that the installed build has no kernels for.
    """
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA GPU."
    try:
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        return format_error(error)
    return None
