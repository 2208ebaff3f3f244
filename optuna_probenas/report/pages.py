"""Rendering of HTML pages, and the check that a page replaces only an earlier report."""

import base64
from collections.abc import Mapping
from pathlib import Path

import jinja2

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.metrics import get_metric_label
from optuna_probenas.report.formatting import format_latency
from optuna_probenas.utils.files import PRODUCER, write_atomically

RUN_TEMPLATE = "run.html"
EVALUATION_TEMPLATE = "evaluation.html"  # Stored in each page, which it identifies.

# base.html writes these tags within this many bytes of the start of a page.
_HEADER_SIZE_BYTES = 1000
_GENERATOR_TAG = f'<meta name="generator" content="{PRODUCER}">'.encode()
_EVALUATION_TAG = f'<meta name="template" content="{EVALUATION_TEMPLATE}">'.encode()


def validate_report_replaceable(path: Path) -> None:
    """Raise `ProbeNASError` if `path` exists and was not written by this package."""
    if path.exists() and _GENERATOR_TAG not in _read_header(path):
        raise ProbeNASError(
            f"{str(path)!r} is not a report written by {PRODUCER}. Move it, so that the report"
            " does not overwrite it."
        )


def validate_evaluation_report_replaceable(path: Path) -> None:
    """Raise `ProbeNASError` if `path` exists and is not an evaluation report."""
    if not path.exists():
        return
    header = _read_header(path)
    if _GENERATOR_TAG not in header or _EVALUATION_TAG not in header:
        raise ProbeNASError(
            f"{str(path)!r} is not an evaluation report written by {PRODUCER}. Move it, or choose"
            " another path for `report`."
        )


def write_page(path: Path, template_name: str, context: Mapping[str, object]) -> None:
    """Render a template to `path`. Values are HTML-escaped unless the template marks them safe."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["jpeg_data_url"] = _encode_jpeg_data_url
    environment.globals["format_latency"] = format_latency
    environment.globals["get_metric_label"] = get_metric_label
    template = environment.get_template(template_name)
    page = template.render(context, generator=PRODUCER, template_name=template_name)
    # File names can contain lone surrogates.
    write_atomically(path, page.encode(errors="backslashreplace"))


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_SIZE_BYTES)


def _encode_jpeg_data_url(jpeg_bytes: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes).decode()}"
