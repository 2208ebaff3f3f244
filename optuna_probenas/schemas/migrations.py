"""Convert records of earlier formats to the current ones, before they are validated."""

from optuna_probenas.runtime.constants import CLASSIFY, FULL_INTENSITY_RANGE, RESIZE_CENTER_CROP
from optuna_probenas.schemas.base import JsonObject

# Searches before study format 3 were all for classifiers with this many classes.
LEGACY_CLASS_COUNT = 10


def migrate_search_settings(stored: JsonObject) -> JsonObject:
    """Add the task and the input, which study formats 1 and 2 left implicit."""
    return {
        "task": {"name": CLASSIFY, "classes": LEGACY_CLASS_COUNT},
        "input": {"aspect": 1.0, "shape": None, "fit": RESIZE_CENTER_CROP},
        **stored,
    }


def migrate_front(stored: JsonObject, format_version: int) -> JsonObject:
    """Convert `front.json`. Format 1 has only classifiers with square inputs."""
    if format_version > 1:
        return stored
    models = [_add_square_input_shape(entry) for entry in stored["models"]]
    return {**migrate_search_settings(stored), "models": models}


def migrate_model_metadata(stored: JsonObject, format_version: int) -> JsonObject:
    """Convert `model.json`. Format 1 has only classifiers that take a square center crop."""
    if format_version > 1:
        return stored
    preprocessing = {
        **stored["preprocessing"],
        "fit": RESIZE_CENTER_CROP,
        "levels": list(FULL_INTENSITY_RANGE),
    }
    return {**_add_square_input_shape(stored), "task": CLASSIFY, "preprocessing": preprocessing}


def _add_square_input_shape(stored: JsonObject) -> JsonObject:
    return {**stored, "input_shape": [stored["input_size"], stored["input_size"]]}
