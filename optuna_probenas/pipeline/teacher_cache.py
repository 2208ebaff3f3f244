"""The files in the models directory that hold the embeddings of a teacher."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from optuna_probenas.pipeline.cache_keys import get_teacher_cache_name
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.training.tensor_files import read_tensors, serialize_tensors
from optuna_probenas.utils.files import write_atomically
from optuna_probenas.utils.process import release_freed_memory

_TENSOR_NAME = "embeddings"


@dataclass(frozen=True, kw_only=True)
class TeacherOutput:
    """Embeddings, and whether they equal those that would be computed without a time limit."""

    embeddings: Tensor
    is_complete: bool


def read_or_compute_output(
    teacher_key: str,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    compute: Callable[[], TeacherOutput],
) -> Tensor:
    """Return the cached embeddings, after computing them if they are missing.

    Embeddings that a time limit has reduced are valid only for that time limit.

    Args:
        teacher_key: Identifies the teacher and its settings.
        spec: Specification of the training.
        context: Shared resources.
        compute: Runs the teacher.
    """
    digest = spec.splits.compute_digest()
    complete_path, reduced_path = (
        context.models_directory
        / get_teacher_cache_name(teacher_key, splits_digest=digest, time_limit=time_limit)
        for time_limit in (None, spec.options.time_limit)
    )
    path = reduced_path if reduced_path.exists() else complete_path
    if not path.exists():
        output = compute()
        path = complete_path if output.is_complete else reduced_path
        write_atomically(path, serialize_tensors({_TENSOR_NAME: output.embeddings}))
        release_freed_memory()
    tensors, _ = read_tensors(path)
    return tensors[_TENSOR_NAME]
