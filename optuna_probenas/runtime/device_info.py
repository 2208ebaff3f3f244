"""Identification of the machine that this code runs on."""

from __future__ import annotations

import contextlib
import platform
import re
from collections import Counter


def get_machine_id() -> str:
    """Return an ID shared by all containers on one running kernel, as they share its processors."""
    return _read_system_file("/proc/sys/kernel/random/boot_id") or platform.node()


def get_device_name() -> str:
    """Return the name of the board or the processor, followed by the CPU architecture."""
    cpu_info = _read_system_file("/proc/cpuinfo")
    name = (
        _read_system_file("/proc/device-tree/model")
        or _format_arm_cores(cpu_info)
        or _find_processor_name(cpu_info)
        or platform.node()
    )
    return f"{name} ({platform.machine()})"


def _format_arm_cores(cpu_info: str) -> str | None:
    """Count ARM cores by implementer and part number, because ARM processors report no name."""
    cores = Counter(re.findall(r"implementer\s*:\s*(\w+).*?part\s*:\s*(\w+)", cpu_info, re.DOTALL))
    if not cores:
        return None
    return "ARM " + " + ".join(f"{cores[core]} x {':'.join(core)}" for core in sorted(cores))


def _find_processor_name(cpu_info: str) -> str | None:
    match = re.search(r"^model name\s*:\s*(.+)", cpu_info, re.MULTILINE)
    return match[1] if match else None


def _read_system_file(path: str) -> str:
    """Return the content of a text file, or an empty string if it cannot be read."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip("\0\n ")
    return ""
