"""ONNX Runtime execution providers, and the data types and inputs that a target can have."""

from collections.abc import Mapping
from os import PathLike

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.validation import validate_choice

PRECISIONS = ("fp32", "int8")
DEFAULT_PRECISION = "fp32"
INPUT_KINDS = ("float32", "uint8", "grey-float32", "grey-uint8")
DEFAULT_INPUT_KIND = "float32"
# Exported INT8 graphs have unsigned activations and signed weights. TensorRT requires both to be
# signed, and XNNPACK requires both to have the same signedness.
_FP32_ONLY_PROVIDER_PREFIXES = ("Tensorrt", "NvTensorRTRTX", "Xnnpack")


def get_supported_precisions(provider: str) -> tuple[str, ...]:
    """Return the data types that can be benchmarked on an execution provider."""
    if str(provider).startswith(_FP32_ONLY_PROVIDER_PREFIXES):
        return (DEFAULT_PRECISION,)
    return PRECISIONS


def validate_precision(precision: str, provider: str) -> None:
    """Check that `precision` is a data type that `provider` supports.

    Raises:
        ProbeNASError: If it is not.
    """
    validate_choice("precision", precision, PRECISIONS)
    if precision not in get_supported_precisions(provider):
        raise ProbeNASError(
            f"{provider} cannot run INT8 graphs that combine unsigned activations with signed"
            " weights. Set precision to 'fp32'."
        )


def parse_provider_options(options: object) -> dict[str, str]:
    """Convert the options of an execution provider to strings, sorted by key.

    Raises:
        ProbeNASError: If `options` is not a mapping from names to strings, numbers or booleans.
    """
    if not isinstance(options, Mapping):
        raise ProbeNASError(f"provider_options must be a mapping, but got {options!r}.")
    for key, value in options.items():
        if not (key and isinstance(key, str) and isinstance(value, str | int | float | PathLike)):
            raise ProbeNASError(
                "provider_options must map names to strings, paths, numbers or booleans, but got"
                f" {key!r}: {value!r}."
            )
    return {key: str(options[key]) for key in sorted(options)}


def format_provider_arguments(options: Mapping[str, str]) -> list[str]:
    """Return the command-line arguments that pass the options of an execution provider."""
    arguments = []
    for key, value in options.items():
        arguments += ["--provider-option", f"{key}={value}"]
    return arguments
