"""Hardware-aware neural architecture search for edge devices, as an Optuna plugin."""

import os

import lazy_loader

__version__ = "0.10.0"

# ONNX Runtime reads this variable on import. It is the only process-wide setting of the library.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The public names are listed in __init__.pyi. Each is imported on first use, so that
# `probenas --help` does not load PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
