"""The interface of an export format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.utils.machine_lock import compute_lock

# `run_batches` holds the compute lock for one batch, so larger batches would delay benchmarks.
INFERENCE_BATCH_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class ExportedModel[SessionT]:
    """A serialized model.

    Attributes:
        model_bytes: The content of the model's file.
        session: A CPU session of exactly these bytes, if the export has already loaded one.
    """

    model_bytes: bytes
    session: SessionT | None = None


def is_quantization_sensitive(model: nn.Module) -> bool:
    """Return whether `model` has pretrained weights.

    Long training leaves channels whose magnitudes differ widely, so one quantization range per
    tensor loses much of their resolution.
    """
    return any(getattr(module, "inherits_weights", False) for module in model.modules())


class Exporter[SessionT](ABC):
    """Exports, quantizes, loads and runs models in one file format.

    A deployable file is made in three steps: `export`, optionally `quantize`, and
    `add_processing`. `SessionT` is the type of a loaded model in the format's runtime.
    """

    @abstractmethod
    def export(
        self,
        model: nn.Module,
        input_shape: Shape,
        *,
        metadata: Mapping[str, str] | None = None,
        threads: int = 1,
    ) -> ExportedModel[SessionT]:
        """Export `model` in FP32, and check the file's outputs against PyTorch's.

        Args:
            model: Takes one normalized image of shape (1, 3, height, width).
            input_shape: The fixed (height, width) of the input.
            metadata: Entries to store in the file.
            threads: The number of threads of the returned session.

        Raises:
            UnsupportedNetworkError: If the outputs differ.
        """

    @abstractmethod
    def quantize(
        self,
        model_bytes: bytes,
        calibration_images: Iterable[np.ndarray],
        *,
        is_sensitive: bool = False,
    ) -> bytes:
        """Apply static post-training INT8 quantization.

        Args:
            model_bytes: A file from `export`.
            calibration_images: Normalized inputs of shape (1, 3, height, width). They determine
                the quantization ranges, but not the structure of the graph.
            is_sensitive: Whether to keep in FP32 the computation that quantization harms most.
                See `is_quantization_sensitive`.
        """

    @abstractmethod
    def is_weights_only(self, model_bytes: bytes) -> bool:
        """Return whether a file stores its weights as INT8, but computes in FP32.

        Such a file is smaller than its FP32 export, and no faster.
        """

    @abstractmethod
    def add_processing(
        self, model_bytes: bytes, model: nn.Module, *, input_shape: Shape, input_kind: str
    ) -> bytes:
        """Add the input conversion before the network, and the decoder after it.

        Args:
            model_bytes: A file from `export` or `quantize`.
            model: The module that was exported.
            input_shape: The (height, width) that it was exported with.
            input_kind: What the file should take, as in `Target.input`.
        """

    @abstractmethod
    def load(self, model_bytes: bytes, *, threads: int = 1) -> SessionT:
        """Load a serialized model for inference on the CPU."""

    @abstractmethod
    def run(self, session: SessionT, pixels: Pixels) -> list[np.ndarray]:
        """Return one output for each image of a uint8 batch of shape (N, height, width, 3)."""

    @abstractmethod
    def read_metadata(self, model_bytes: bytes) -> dict[str, str]:
        """Return the metadata of a file, which is empty if the file is not in this format."""

    @abstractmethod
    def strip_metadata(self, model_bytes: bytes) -> bytes:
        """Return the file without its metadata."""

    def load_file(self, path: Path) -> SessionT:
        """Load the model at `path` for inference on the CPU.

        Raises:
            ProbeNASError: If the file is missing or invalid.
        """
        try:
            return self.load(path.read_bytes())
        except Exception as error:  # A runtime's exceptions need not share a base class.
            raise ProbeNASError(f"Cannot load {str(path)!r}: {error}") from error

    def run_batches(self, session: SessionT, batches: Iterable[Pixels]) -> Iterator[Tensor]:
        """Yield one output for each image of `batches`, holding the compute lock for each batch."""
        for pixels in batches:
            with compute_lock():
                outputs = self.run(session, pixels)
            for output in outputs:
                yield torch.from_numpy(output)

    def export_for_benchmark(
        self,
        model: nn.Module,
        input_shape: Shape,
        *,
        precision: str,
        input_kind: str,
        threads: int = 1,
        metadata: Mapping[str, str] | None = None,
    ) -> ExportedModel[SessionT]:
        """Export `model` with the graph that would be deployed, without calibration data.

        An INT8 file is calibrated on noise. It has the latency and size of a properly calibrated
        one, but its outputs are meaningless.

        Args:
            model: Takes one normalized image of shape (1, 3, height, width).
            input_shape: The fixed (height, width) of the input.
            precision: The data type, "fp32" or "int8".
            input_kind: What the file should take, as in `Target.input`.
            threads: The number of threads of the returned session, if there is one.
            metadata: Entries to store in the file.
        """
        exported = self.export(model, input_shape, metadata=metadata, threads=threads)
        model_bytes = exported.model_bytes
        if precision == "int8":
            noise = np.random.default_rng(0).standard_normal((1, 3, *input_shape), np.float32)
            is_sensitive = is_quantization_sensitive(model)
            model_bytes = self.quantize(model_bytes, [noise], is_sensitive=is_sensitive)
        model_bytes = self.add_processing(
            model_bytes, model, input_shape=input_shape, input_kind=input_kind
        )
        if model_bytes == exported.model_bytes:
            return exported
        return ExportedModel(model_bytes=model_bytes)
