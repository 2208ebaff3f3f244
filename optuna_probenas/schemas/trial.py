"""Trial attributes."""

from typing import Annotated, NamedTuple

from pydantic import Field

from optuna_probenas.schemas.base import Record
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.precision import WeightsOnlyFlag


class TrialMeasurements(CostRecord):
    """The results of evaluating an architecture. Only what was measured is set.

    Attributes:
        latency_runs: Number of inference runs behind the latencies.
        latency_drift: Slowdown of the device relative to the study's reference latency. The
            latencies are already divided by it.
        is_weights_only: Whether the benchmarked file stores INT8 weights but computes in FP32.
        score: The estimator's score.
        signals: The estimator's raw results, by name.
        stage_seconds: Duration of each stage of the evaluation, by name.
        failure: Why the evaluation failed.
        repeat_of: Number of the trial with the same architecture whose results were reused.
    """

    latency_runs: int | None = None
    latency_drift: float | None = None
    is_weights_only: WeightsOnlyFlag = False
    score: float | None = None
    signals: dict[str, int | float] = Field(default_factory=dict)
    stage_seconds: Annotated[dict[str, float], Field(alias="seconds")] = Field(default_factory=dict)
    failure: str | None = None
    repeat_of: int | None = None


class ProcessRecord(Record):
    """The process that runs a trial.

    Attributes:
        host: Hash that identifies the machine and its PID namespace.
        pid: Process ID.
        start_time: Creation time of the process, in seconds since the epoch.
        has_heartbeat: Whether the process records heartbeats for the trial.
    """

    host: str
    pid: int
    start_time: Annotated[float, Field(alias="started")]
    has_heartbeat: Annotated[bool, Field(alias="heartbeat")] = True


class AnchorPosition(NamedTuple):
    """Identifies one of the anchor configurations of a search space.

    Attributes:
        list_index: Index of the list of configurations.
        position: Index in that list, which is sorted by increasing cost.
    """

    list_index: int
    position: int
