"""`Target`: where and how latency is measured."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from os import PathLike

import loky
import onnxruntime

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.backend import BenchmarkBackend
from optuna_probenas.hardware.local import LocalBackend
from optuna_probenas.hardware.providers import (
    DEFAULT_INPUT_KIND,
    DEFAULT_PRECISION,
    INPUT_KINDS,
    parse_provider_options,
    validate_precision,
)
from optuna_probenas.hardware.remote import RemoteBackend
from optuna_probenas.hardware.ssh import parse_destination
from optuna_probenas.runtime.constants import CPU_PROVIDER
from optuna_probenas.runtime.sessions import SessionConfig
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.utils.validation import validate_choice, validate_integer


@dataclasses.dataclass(frozen=True, init=False)
class Target:
    """A machine, and the ONNX Runtime settings that models are benchmarked with on it.

    Args:
        url: `ssh://[user@]host[:port]`, or None for this machine. The connection opens on first
            use, and lasts as long as the target.
        provider: ONNX Runtime execution provider.
        threads: Number of intra-op threads.
        precision: "fp32", or "int8" for the statically quantized graph. The search benchmarks
            this data type, and training deploys it. If it is omitted, the attribute is "fp32", and
            training deploys the better of the two.
        python: The Python executable on the device, which needs NumPy and onnxruntime.
        input: "float32", or "uint8" for a graph that takes (1, H, W, 3) bytes. With the prefix
            "grey-", the graph takes one channel.
        provider_options: Options of the execution provider, such as `{"backend_type": "htp"}` for
            QNN. The values are converted to strings.

    Attributes:
        requested_precision: The `precision` argument, which is None if it was omitted.

    Raises:
        ProbeNASError: If an argument is invalid, or this machine lacks the provider or the cores.
    """

    url: str | None
    provider: str
    threads: int
    precision: str
    python: str
    input: str
    provider_options: dict[str, str] = dataclasses.field(hash=False)
    requested_precision: str | None = dataclasses.field(init=False, repr=False, compare=False)

    def __init__(
        self,
        url: str | None = None,
        provider: str = CPU_PROVIDER,
        threads: int = 1,
        precision: str | None = None,
        python: str = "python3",
        input: str = DEFAULT_INPUT_KIND,
        provider_options: Mapping[str, str | float | PathLike[str]] | None = None,
    ) -> None:
        # The class is frozen, so plain assignment would raise.
        vars(self).update(
            url=url,
            provider=provider,
            threads=threads,
            precision=DEFAULT_PRECISION if precision is None else precision,
            python=python,
            input=input,
            provider_options=parse_provider_options(provider_options or {}),
            requested_precision=precision,
        )
        validate_integer("threads", threads)
        if url is None:
            self._validate_local_machine()
        else:
            parse_destination(url)
        validate_choice("input", input, INPUT_KINDS)
        validate_precision(self.precision, provider)
        if self.provider_options and provider == CPU_PROVIDER:
            raise ProbeNASError(
                f"{CPU_PROVIDER} takes no provider options, but got {self.provider_options}."
                " Set provider too."
            )

    def connect(self) -> BenchmarkBackend:
        """Return the backend that runs benchmarks. The first call opens the connection.

        Raises:
            ProbeNASError: If the device is unreachable, or cannot benchmark with these settings.
        """
        return self._backend

    def describe(self) -> TargetRecord:
        """Connect to the target, and return everything but the model that a latency depends on."""
        backend = self.connect()
        record = TargetRecord(
            device=backend.device_name,
            provider=self.provider,
            threads=self.threads,
            precision=self.precision,
            runtime=f"onnxruntime {backend.runtime_version}",
        )
        # Defaults stay unset, so that they are not stored.
        if self.input != DEFAULT_INPUT_KIND:
            record = record.replace(input_kind=self.input)
        if self.provider_options:
            record = record.replace(provider_options=self.provider_options)
        return record

    def with_input(self, input_kind: str | None) -> Target:
        """Return a target with another `input`. Without a change, it keeps its connection."""
        if input_kind is None or input_kind == self.input:
            return self
        return self._copy(precision=self.requested_precision, input_kind=input_kind)

    def with_precision(self, precision: str | None) -> Target:
        """Return a target with another `precision` argument."""
        return self._copy(precision=precision, input_kind=self.input)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the fields, but not the connection."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _backend(self) -> BenchmarkBackend:
        session_config = SessionConfig(self.provider, self.threads, self.provider_options)
        if self.url is None:
            return LocalBackend(session_config)
        return RemoteBackend(self.url, python=str(self.python), session_config=session_config)

    def _copy(self, *, precision: str | None, input_kind: str) -> Target:
        return Target(
            self.url,
            provider=self.provider,
            threads=self.threads,
            precision=precision,
            python=self.python,
            input=input_kind,
            provider_options=self.provider_options,
        )

    def _validate_local_machine(self) -> None:
        available_providers = onnxruntime.get_available_providers()
        validate_choice("ONNX Runtime provider", self.provider, available_providers)
        core_count = loky.cpu_count()
        if self.threads > core_count:
            raise ProbeNASError(
                f"threads is {self.threads}, but this machine has only {core_count} usable cores."
            )


def resolve_target(target: object) -> Target:
    """Check the `target` argument. None means this machine, with the default settings.

    Raises:
        ProbeNASError: If it is neither a `Target` nor None.
    """
    if target is None:
        return Target()
    if not isinstance(target, Target):
        raise ProbeNASError(f"target must be a Target, but got {target!r}.")
    return target
