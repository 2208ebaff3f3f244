"""The data type of an exported model, as records store and display it."""

from typing import Annotated

from pydantic import Field

WEIGHTS_ONLY_KEY = "weights_only"

# Whether a file stores INT8 weights but computes in FP32. The key is absent for an FP32 file.
WeightsOnlyFlag = Annotated[bool, Field(alias=WEIGHTS_ONLY_KEY)]


def format_precision(precision: str, *, is_weights_only: bool) -> str:
    """Return the name of a data type for display, such as "int8 (weights only)"."""
    return f"{precision} (weights only)" if is_weights_only else precision
