"""The outcome of a job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Success[ResultT]:
    """The job's handler returned `value`."""

    value: ResultT


@dataclass(frozen=True)
class Failure:
    """The job raised an exception, ended its process or timed out. `message` gives the cause."""

    message: str


type Outcome[ResultT] = Success[ResultT] | Failure
