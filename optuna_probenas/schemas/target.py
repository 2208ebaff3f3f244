"""The stored description of a benchmark target."""

from typing import Annotated

from pydantic import Field

from optuna_probenas.schemas.base import Record


class TargetRecord(Record):
    """Everything that a latency depends on, apart from the model. It holds no address.

    The order of the fields is part of the hash in the names of benchmark files.

    Attributes:
        device: Name of the processor or board.
        provider: ONNX Runtime execution provider.
        threads: Number of intra-op threads.
        precision: Data type of the model, "fp32" or "int8".
        runtime: Name and version of the inference runtime.
        input_kind: Data type and color format of the model's input. A study omits the default.
        provider_options: Options of the execution provider. The key is absent if there are none.
    """

    device: str
    provider: str
    threads: int
    precision: str
    runtime: str
    input_kind: Annotated[str, Field(alias="input")] = "float32"
    provider_options: dict[str, str] = Field(default_factory=dict)
