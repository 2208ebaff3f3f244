"""The `Exporter` for ONNX files."""

from collections.abc import Iterable, Mapping
from typing import override

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from torch import nn

from optuna_probenas.export.base import ExportedModel, Exporter
from optuna_probenas.export.onnx.conversion import convert_to_onnx, validate_export
from optuna_probenas.export.onnx.input_kinds import convert_input_kind
from optuna_probenas.export.onnx.postprocessing import append_decoder
from optuna_probenas.export.onnx.quantization import is_weights_only, quantize_model
from optuna_probenas.export.onnx.session import INPUT_NAME, OnnxSession, load_session
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.runtime.preprocessing import to_session_input


class OnnxExporter(Exporter[OnnxSession]):
    """Exports to ONNX with a batch size of 1, and runs the files with ONNX Runtime."""

    @override
    def export(
        self,
        model: nn.Module,
        input_shape: Shape,
        *,
        metadata: Mapping[str, str] | None = None,
        threads: int = 1,
    ) -> ExportedModel[OnnxSession]:
        model_bytes = convert_to_onnx(model, input_shape, metadata=metadata)
        # Validate on the CPU, because a GPU's rounding errors would look like a faulty export.
        session = self.load(model_bytes, threads=threads)
        validate_export(model, input_shape, session)
        return ExportedModel(model_bytes=model_bytes, session=session)

    @override
    def quantize(
        self,
        model_bytes: bytes,
        calibration_images: Iterable[np.ndarray],
        *,
        is_sensitive: bool = False,
    ) -> bytes:
        return quantize_model(model_bytes, calibration_images, is_sensitive=is_sensitive)

    @override
    def is_weights_only(self, model_bytes: bytes) -> bool:
        return is_weights_only(model_bytes)

    @override
    def add_processing(
        self, model_bytes: bytes, model: nn.Module, *, input_shape: Shape, input_kind: str
    ) -> bytes:
        return convert_input_kind(append_decoder(model_bytes, model, input_shape), input_kind)

    @override
    def load(self, model_bytes: bytes, *, threads: int = 1) -> OnnxSession:
        return load_session(model_bytes, threads=threads)

    @override
    def run(self, session: OnnxSession, pixels: Pixels) -> list[np.ndarray]:
        outputs = []
        for image in pixels:
            batch_output = session.run(None, {INPUT_NAME: to_session_input(session, image[None])})[
                0
            ]
            outputs.append(batch_output[0])
        return outputs

    @override
    def read_metadata(self, model_bytes: bytes) -> dict[str, str]:
        try:
            onnx_model = onnx.load_from_string(model_bytes)
        except DecodeError:
            return {}
        return {entry.key: entry.value for entry in onnx_model.metadata_props}

    @override
    def strip_metadata(self, model_bytes: bytes) -> bytes:
        onnx_model = onnx.load_from_string(model_bytes)
        del onnx_model.metadata_props[:]
        return bytes(onnx_model.SerializeToString())
