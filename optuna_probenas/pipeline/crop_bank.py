"""The bank of crops for the second teacher, computed once within a time budget and cached."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.teacher_cache import TeacherOutput, read_or_compute_output
from optuna_probenas.training.crops import CropBank, CropTeacher, draw_crop_boxes
from optuna_probenas.training.teacher import fit_pca
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.hashing import hash_json
from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker

RESOLUTION = 112
BATCH_SIZE = 16
COMPONENT_COUNT = 256
MAX_PCA_ROW_COUNT = 4096
CROPS_PER_IMAGE = 12
MAX_CROP_COUNT = 30_000
# With fewer, a long training memorizes the crops too, and gains nothing.
MIN_CROPS_PER_IMAGE = 5
# The number of batches after which the teacher's speed is known.
TIMED_BATCH_COUNT = 8


def prepare_crop_bank(spec: TrainingSpec, context: PipelineContext) -> CropBank | None:
    """Read the crop bank from the cache, and compute it first if it is missing.

    Returns:
        The bank. None if there is no second teacher, or if it has time for too few crops.
    """
    model = spec.sources.crop_teacher
    if model is None:
        return None
    image_count = spec.training_sample_count
    crop_count = max(image_count, min(MAX_CROP_COUNT, CROPS_PER_IMAGE * image_count))
    boxes = draw_crop_boxes(crop_count, np.random.default_rng(0))
    embeddings = read_or_compute_output(
        hash_json("crops", model.compute_sha256(), RESOLUTION, crop_count),
        spec,
        context,
        compute=lambda: _embed_crops(model, boxes, spec, context),
    )
    if len(embeddings) == 0:
        return None
    return CropBank(image_count=image_count, boxes=boxes[: len(embeddings)], embeddings=embeddings)


def _embed_crops(
    model: PretrainedModel, boxes: np.ndarray, spec: TrainingSpec, context: PipelineContext
) -> TeacherOutput:
    """Embed as many of the crops as the time budget allows, or none if that is too few."""
    timeout = context.policy.crop_teacher_fraction * (spec.options.time_limit or math.inf)
    deadline = Deadline.after(timeout, clock=context.clock)
    min_count = min(len(boxes), MIN_CROPS_PER_IMAGE * spec.training_sample_count)
    event = ProgressEvent(stage="Embedding crops", total=len(boxes), unit="crop", is_transient=True)
    batches: list[Tensor] = []
    with ProgressTracker(context.progress, event) as tracker:
        for batch in _embed_batches(model, boxes, spec, context):
            if not batches:
                stopwatch = Stopwatch.start(clock=context.clock)  # The first batch is a warm-up.
            batches.append(batch)
            tracker.advance(len(batch))
            required_seconds = 0.0
            if len(batches) > TIMED_BATCH_COUNT:
                crop_seconds = stopwatch.get_elapsed_seconds() / (tracker.completed - BATCH_SIZE)
                required_seconds = max(0, min_count - tracker.completed) * crop_seconds
            if deadline.get_remaining_seconds() <= required_seconds:
                break
    count = sum(map(len, batches))
    if count < min_count:
        return TeacherOutput(embeddings=torch.empty(0), is_complete=False)
    sample = torch.cat(batches[: MAX_PCA_ROW_COUNT // BATCH_SIZE]).float()
    pca = fit_pca(sample, max_component_count=COMPONENT_COUNT)
    embeddings = torch.cat([pca.project(batch.float()).half() for batch in batches])
    return TeacherOutput(embeddings=embeddings, is_complete=count == len(boxes))


def _embed_batches(
    model: PretrainedModel, boxes: np.ndarray, spec: TrainingSpec, context: PipelineContext
) -> Iterator[Tensor]:
    shape = InputShapePolicy(aspect_ratio=context.aspect_ratio).compute_shape(RESOLUTION)
    teacher = CropTeacher(model, input_shape=shape, device=spec.device)
    images = context.data_cache.load_training_images([shape])
    for start in range(0, len(boxes), BATCH_SIZE):
        rows = np.arange(start, min(start + BATCH_SIZE, len(boxes)))
        yield teacher.compute_embeddings(images.pixels[rows % len(images)], boxes[rows])
