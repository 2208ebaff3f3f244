"""Exceptions that a user can act on."""

import sys

# HTTP clients derive their exceptions from Exception, so their packages identify them.
_HTTP_PACKAGES = ("huggingface_hub", "httpx", "httpcore", "requests", "urllib")


class ProbeNASError(ValueError):
    """Invalid input or an impossible request. The command line prints it without a traceback."""


class UnsupportedNetworkError(ProbeNASError):
    """The network cannot be scored, counted, exported or trained."""


class DeviceError(UnsupportedNetworkError):
    """The target device is reachable, but cannot run this network."""


class CannotResumeError(ProbeNASError):
    """New trials would not be comparable with the trials that the study already has."""


class InfrastructureError(ProbeNASError):
    """The disk, GPU, network connection or installation failed, and no candidate is the cause."""


class DownloadError(InfrastructureError):
    """Pretrained weights could not be downloaded."""


def format_error(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def raise_if_infrastructure_error(error: BaseException) -> None:
    """Stop the command if the environment caused `error`, and return otherwise.

    Call this before recording `error` as the failure of a trial. Optuna cannot change a finished
    trial, so a full disk would otherwise exclude that architecture permanently.

    Args:
        error: The exception that was caught. Its chain of causes is checked too.

    Raises:
        InfrastructureError: If `error` or one of its causes is an I/O, import, HTTP or GPU error.
    """
    if isinstance(error, InfrastructureError):
        raise error
    if type(error) is ProbeNASError:  # It already names its cause, and it stops the command.
        return
    cause: BaseException | None = error
    while cause is not None:
        if is_infrastructure_error(cause):
            raise create_infrastructure_error(error) from error
        cause = cause.__cause__


def create_infrastructure_error(error: BaseException) -> InfrastructureError:
    """Wrap `error` in a message that tells the user that no trial has failed."""
    return InfrastructureError(
        f"{format_error(error).rstrip('.')}. This is not recorded as a failed trial. Fix the"
        " cause, then run the same command to resume."
    )


def is_infrastructure_error(error: BaseException) -> bool:
    """Return whether the type of `error` is that of an I/O, import, HTTP or GPU error."""
    if isinstance(error, OSError | ImportError | InfrastructureError):
        return True
    if type(error).__module__.startswith(_HTTP_PACKAGES):
        return True
    # A process that has not imported PyTorch has no GPU errors, and must not import it here.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError)
