"""Reads the YAML file of an Ultralytics dataset, and recognizes unrelated YAML files."""

import os
import re
from typing import Any

from optuna_probenas.data.readers.documents import load_yaml
from optuna_probenas.data.readers.text import read_text_prefix

CONFIG_STEMS = ("data", "dataset")

_CONFIG_KEY = re.compile(r"""(?:^|[{,]\s{0,8})["']?(?:names|nc|train)["']? ?:""", re.MULTILINE)


def is_yaml(path: str) -> bool:
    """Return whether a path has a YAML suffix."""
    return path.lower().endswith((".yaml", ".yml"))


def is_dataset_config_name(path: str) -> bool:
    """Return whether a YAML file has the usual name of a dataset file."""
    return os.path.splitext(os.path.basename(path))[0].lower() in CONFIG_STEMS


def read_dataset_config(path: str) -> dict[str, Any]:
    """Return the top-level keys of a YAML file, or none if it is unrelated to a dataset.

    Raises:
        ProbeNASError: If the file describes a dataset, but is invalid or exceeds a limit.
    """
    if not is_dataset_config_name(path) and not _CONFIG_KEY.search(read_text_prefix(path)):
        return {}
    documents = [document for document in load_yaml(path) if isinstance(document, dict)]
    return max(documents, key=lambda document: "names" in document, default={})
