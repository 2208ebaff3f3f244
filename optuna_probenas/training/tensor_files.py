"""Reading and writing of safetensors files, which cannot contain code."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.files import PRODUCER


def serialize_tensors(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> bytes:
    """Return the content of a safetensors file with `tensors`, which may share memory."""
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"producer": PRODUCER, **(metadata or {})})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read the tensors and the metadata of a safetensors file.

    Raises:
        ProbeNASError: If the file is missing or damaged.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            # The tensors are copied, because Windows cannot replace a memory-mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in names}
            return tensors, file.metadata() or {}
    except (OSError, safetensors.SafetensorError) as error:
        raise ProbeNASError(f"Cannot read {str(path)!r}: {error}") from error
