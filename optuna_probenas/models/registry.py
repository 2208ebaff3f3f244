"""The built-in search spaces, by the names that `--space` accepts.

To add one, write a subpackage with its `Architecture` and its `Space`, and add a line here. Classes
are referenced by name so that `probenas --help` can list the spaces without loading PyTorch.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optuna_probenas.models.space import Space

BUILTIN_SPACES: Mapping[str, str] = {
    "pretrained": "optuna_probenas.models.pretrained.space:PretrainedSpace",
    "cnn": "optuna_probenas.models.cnn.space:CNNSpace",
    "transformer": "optuna_probenas.models.transformer.space:TransformerSpace",
    "mamba": "optuna_probenas.models.mamba.space:MambaSpace",
    "all": "optuna_probenas.models.all_space:AllSpace",
}


@functools.cache
def load_builtin_space(name: str) -> type[Space]:
    """Import and return the class of the space `name`, which is a key of `BUILTIN_SPACES`."""
    return pkgutil.resolve_name(BUILTIN_SPACES[name])


def load_builtin_spaces() -> dict[str, type[Space]]:
    """Import every built-in space, with its architectures, and return the classes by name."""
    return {name: load_builtin_space(name) for name in BUILTIN_SPACES}
