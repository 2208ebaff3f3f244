"""The arguments of a search, as the user gave them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice

if TYPE_CHECKING:
    import optuna
    import torch

    from optuna_probenas.data.source import DataSource
    from optuna_probenas.estimators.registry import EstimatorChoice
    from optuna_probenas.hardware.target import Target
    from optuna_probenas.models.pretrained.space import BaseModelNames
    from optuna_probenas.models.space import Space
    from optuna_probenas.parallel.pool import WorkerPool
    from optuna_probenas.runtime.constants import Shape
    from optuna_probenas.utils.deadline import Stopwatch

DEFAULT_OBJECTIVES = ("score", "latency_ms")


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The unvalidated arguments of a search.

    `pn.search` documents the fields that are its keywords. The others follow.

    Attributes:
        output_directory: The run directory, which is the keyword `out`.
        study_name: The name of the study, which is the keyword `study`.
        stopwatch: Started when `time` began. With None, it begins when the search does.
        worker_pool: A pool whose workers are already starting. It replaces `workers`.
        budget_policy: The constants that divide `time`.
        max_probe_images: Limits the images on which a new study scores pruned subnetworks.
        adds_pretrained_stem: Whether a new study of classifiers applies
            `Space.with_pretrained_stem`.
    """

    space: Space | str
    data: DataSource = None
    output_directory: str | os.PathLike[str] = "."
    trials: int | None = None
    time: float | str | None = None
    limits: Mapping[str, float] | None = None
    objectives: Sequence[str] = DEFAULT_OBJECTIVES
    donors: BaseModelNames | None = None
    teacher: TeacherChoice = DEFAULT_TEACHER
    resolution: int | Sequence[int] | None = None
    input_shape: Shape | str | None = None
    target: Target | None = None
    input: str | None = None
    estimator: EstimatorChoice = "default"
    sampler: str | optuna.samplers.BaseSampler = "filtered"
    workers: int | None = None
    trial_timeout: float | str = "5m"
    storage: str | None = field(default=None, repr=False)  # A URL may contain a password.
    study_name: str | None = None
    device: str | torch.device | None = None
    seed: int = 0
    task: str | None = None
    from_run: str | os.PathLike[str] | optuna.Study | None = None
    stopwatch: Stopwatch | None = None
    worker_pool: WorkerPool | None = None
    budget_policy: SearchBudgetPolicy = SearchBudgetPolicy()
    max_probe_images: int | None = None
    adds_pretrained_stem: bool = False

    @property
    def run_directory(self) -> RunDirectory:
        """Where the search stores its study and its files."""
        path = Path(self.output_directory).expanduser()
        return RunDirectory(path, self.storage, self.study_name)
