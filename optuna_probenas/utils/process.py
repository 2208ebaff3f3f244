"""Memory allocator and floating-point settings of the current process."""

import ctypes
import platform

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def release_freed_memory() -> None:
    """Return freed heap memory to the operating system. glibc would keep it."""
    if _uses_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def tune_process_for_training() -> None:
    """Flush denormal numbers to zero, and make glibc keep freed memory.

    Without the latter, every training step would page-fault on its large tensors. Both settings
    affect the whole process, so only the command line and the workers apply them.
    """
    import torch  # Workers import this module before they load PyTorch.

    torch.set_flush_denormal(True)
    if _uses_glibc():
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _uses_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
