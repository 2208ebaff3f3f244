"""Teacher embeddings for feature distillation, computed once within a time budget and cached."""

import logging
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from optuna_probenas.data.image_cache import build_evaluation_cache
from optuna_probenas.data.samples import Sample
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.teacher_cache import TeacherOutput, read_or_compute_output
from optuna_probenas.training.teacher import (
    TEACHER_BATCH_SIZE,
    Teacher,
    compute_teacher_key,
    reduce_with_pca,
)
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker

HIGH_RESOLUTION = 168
LOW_RESOLUTION = 112
# A dataset with more training images is embedded at `LOW_RESOLUTION`.
MAX_HIGH_RESOLUTION_IMAGE_COUNT = 4000
# Number of images that are decoded and embedded between two checks of the deadline.
CHUNK_SIZE = 64

logger = logging.getLogger(__name__)

type _Embedder = Callable[[Sequence[Sample]], Tensor]


def prepare_teacher_embeddings(spec: TrainingSpec, context: PipelineContext) -> Tensor | None:
    """Read the teacher embeddings from the cache, and compute them first if they are missing.

    With a time limit, the teacher may run at a lower resolution or on only the first samples.

    Returns:
        One row for each of the first `spec.training_samples`. None if there is no teacher, or if
        it has time for too few images.
    """
    teacher = spec.sources.teacher
    if teacher is None:
        return None
    embeddings = read_or_compute_output(
        compute_teacher_key(teacher, [HIGH_RESOLUTION, LOW_RESOLUTION]),
        spec,
        context,
        compute=lambda: _compute_embeddings(teacher, spec, context),
    )
    if len(embeddings) == 0:
        logger.warning("Distillation is disabled: the teacher has time for too few images.")
        return None
    return embeddings


def _compute_embeddings(
    teacher: PretrainedModel, spec: TrainingSpec, context: PipelineContext
) -> TeacherOutput:
    """Embed as many training samples as the time budget allows."""
    policy = context.policy
    samples = spec.training_samples
    timeout = policy.teacher_fraction * (spec.options.time_limit or math.inf)
    deadline = Deadline.after(timeout, clock=context.clock)

    # The number of images that the teacher has time for at `LOW_RESOLUTION`.
    capacity = math.inf
    if deadline.is_finite and len(samples) > CHUNK_SIZE:
        capacity = _measure_capacity(
            _create_embedder(teacher, spec, context, resolution=LOW_RESOLUTION), samples, deadline
        )
    if capacity < policy.min_teacher_coverage * len(spec.splits.training):
        return TeacherOutput(embeddings=torch.empty(0), is_complete=False)

    preferred_resolution = HIGH_RESOLUTION
    if len(samples) > MAX_HIGH_RESOLUTION_IMAGE_COUNT:
        preferred_resolution = LOW_RESOLUTION
    preferred_capacity = capacity * (LOW_RESOLUTION / preferred_resolution) ** 2
    resolution = preferred_resolution
    if preferred_capacity < policy.min_high_resolution_coverage * len(samples):
        resolution = LOW_RESOLUTION

    embed = _create_embedder(teacher, spec, context, resolution=resolution)
    event = ProgressEvent(
        stage="Computing teacher embeddings", total=len(samples), unit="image", is_transient=True
    )
    chunks = []
    with ProgressTracker(context.progress, event) as tracker:
        for start in range(0, len(samples), CHUNK_SIZE):
            chunk = embed(samples[start : start + CHUNK_SIZE])
            chunks.append(chunk)
            tracker.advance(len(chunk))
            if deadline.is_expired():
                break
    values = reduce_with_pca(torch.cat(chunks))
    is_complete = resolution == preferred_resolution and len(values) == len(samples)
    return TeacherOutput(embeddings=values, is_complete=is_complete)


def _measure_capacity(embed: _Embedder, samples: Sequence[Sample], deadline: Deadline) -> float:
    """Estimate how many images `embed` can process by `deadline`, from a batch after warm-up."""
    batch = samples[:TEACHER_BATCH_SIZE]
    embed(batch)
    remaining_seconds = deadline.get_remaining_seconds()
    stopwatch = Stopwatch.start(clock=deadline.clock)
    embed(batch)
    return max(CHUNK_SIZE, TEACHER_BATCH_SIZE * remaining_seconds / stopwatch.get_elapsed_seconds())


def _create_embedder(
    model: PretrainedModel, spec: TrainingSpec, context: PipelineContext, *, resolution: int
) -> _Embedder:
    """Load the teacher, and return a function that decodes and embeds samples."""
    teacher = Teacher(
        model, aspect_ratio=context.aspect_ratio, resolution=resolution, device=spec.device
    )
    preprocessor = spec.splits.create_preprocessor(teacher.input_shape)

    def embed_samples(samples: Sequence[Sample]) -> Tensor:
        pixels = build_evaluation_cache(samples, preprocessor).pixels
        return torch.cat(list(teacher.compute_embeddings(pixels)))

    return embed_samples
