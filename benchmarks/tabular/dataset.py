"""One dataset of the table, prepared as `pn.run` does. Only its `train` directory is read."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.resolution import resolve_search
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.pipeline.context import PipelineContext, open_pipeline_context
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec, create_training_spec
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER


@dataclass(frozen=True, kw_only=True)
class TableDataset:
    """A classification dataset.

    Attributes:
        path: The directory that contains `train`.
        cache_directory: Where the teacher's embeddings are kept between runs.
        device: The device to compute on.
    """

    path: Path
    cache_directory: Path
    device: str = "cpu"

    @property
    def name(self) -> str:
        """The name of the dataset in the table."""
        return self.path.name

    @functools.cached_property
    def search(self) -> ResolvedSearch:
        """The settings of a default search on this dataset."""
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        config = SearchConfig(
            space=pn.PretrainedSpace(),
            data=self.path / "train",
            output_directory=self.cache_directory,
            device=self.device,
        )
        return resolve_search(config)

    @functools.cached_property
    def spec(self) -> TrainingSpec:
        """The splits, the base models and the teacher."""
        search = self.search
        return create_training_spec(
            open_dataset(self.path / "train"),
            search.get_used_image_hashes(),
            options=TrainingOptions(device=self.device),
            sources=PretrainedSources.from_space(search.space, DEFAULT_TEACHER, search.task),
        )

    @contextlib.contextmanager
    def open_context(self) -> Iterator[PipelineContext]:
        """Yield a context whose decoded images belong to this process alone."""
        aspect_ratio = self.search.input_shape_policy.aspect_ratio
        with (
            tempfile.TemporaryDirectory() as directory,
            WorkerPool(1) as pool,
            open_pipeline_context(
                self.spec, Path(directory), pool=pool, aspect_ratio=aspect_ratio
            ) as context,
        ):
            yield dataclasses.replace(context, models_directory=self.cache_directory)
