"""Print benchmark results as Markdown, in the format of docs/benchmarks."""

import platform
from collections.abc import Iterable, Sequence

import onnxruntime
import torch


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under a heading. Each row appears as soon as `rows` yields it."""
    print(f"\n### {title}\n", flush=True)
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)


def print_environment() -> None:
    """Print the CPU model and the versions of Python, PyTorch and ONNX Runtime."""
    cpu_name = torch.cpu.get_capabilities()["cpu_name"]
    versions = f"torch {torch.__version__}, onnxruntime {onnxruntime.__version__}"
    print(f"{cpu_name}, Python {platform.python_version()}, {versions}", flush=True)


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)
