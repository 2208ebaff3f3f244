"""Export of a trained model in each data type, and evaluation of the exported files."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch import nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.export.base import INFERENCE_BATCH_SIZE, is_quantization_sensitive
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.pipeline.jobs import EvaluatedModel, TrainingJob
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.preprocessing import Preprocessor, to_normalized_batch
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.utils.machine_lock import compute_lock

# Number of training images on which INT8 activation ranges are calibrated.
CALIBRATION_IMAGE_COUNT = 200


def export_and_evaluate(
    model: nn.Module, job: TrainingJob, *, task: Task, training_images: ImageCache
) -> dict[str, EvaluatedModel]:
    """Export `model` in each of `job.precisions`, and evaluate each file.

    Args:
        model: The trained model.
        job: The job that trained it.
        task: The task, which computes the metrics.
        training_images: Images for post-training quantization.

    Returns:
        The exported models, by data type.
    """
    exporter = OnnxExporter()
    shape = job.architecture.input_shape
    with compute_lock():
        graphs = {"fp32": exporter.export(model, shape, metadata=job.export_metadata).model_bytes}
    if "int8" in job.precisions:
        count = task.resource_profile.scale_image_count(CALIBRATION_IMAGE_COUNT, shape)
        with compute_lock():
            graphs["int8"] = exporter.quantize(
                graphs["fp32"],
                _iterate_calibration_batches(training_images, count=count, shape=shape),
                is_sensitive=is_quantization_sensitive(model),
            )
    evaluated_models = {}
    for precision, graph in graphs.items():
        model_bytes = exporter.add_processing(
            graph, model, input_shape=shape, input_kind=job.input_kind
        )
        evaluated_models[precision] = _evaluate_exported_model(model_bytes, job, task)
    return evaluated_models


def _iterate_calibration_batches(
    images: ImageCache, *, count: int, shape: Shape
) -> Iterator[np.ndarray]:
    """Yield the first `count` images as normalized batches of one image of `shape`."""
    preprocessor = Preprocessor(*shape)
    for pixels in images.pixels[:count]:
        yield to_normalized_batch(preprocessor.resize(Image.fromarray(pixels))[None])


def _evaluate_exported_model(model_bytes: bytes, job: TrainingJob, task: Task) -> EvaluatedModel:
    """Tune settings such as thresholds on the validation set, then apply them to the test set."""
    exporter = OnnxExporter()
    session = exporter.load(model_bytes)

    def compute_metrics(images: ImageCache, settings: TaskFields | None) -> Metrics:
        outputs = exporter.run_batches(session, images.iter_batches(INFERENCE_BATCH_SIZE))
        return task.compute_metrics(outputs, images.targets, images.cluster_ids, settings=settings)

    validation_metrics = compute_metrics(job.validation_images, None)
    test_metrics = compute_metrics(job.test_images, validation_metrics.get_settings())
    return EvaluatedModel(
        model_bytes=model_bytes, validation_metrics=validation_metrics, test_metrics=test_metrics
    )
