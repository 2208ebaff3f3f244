"""Inference and evaluation with the exported model of a bundle."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from optuna_probenas.data.image_cache import build_evaluation_cache
from optuna_probenas.data.samples import Sample
from optuna_probenas.data.targets import collate_targets
from optuna_probenas.evaluation.result import Evaluation
from optuna_probenas.export.base import INFERENCE_BATCH_SIZE
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import MODEL_FILE
from optuna_probenas.tasks.labels import map_class_ids
from optuna_probenas.tasks.registry import restore_bundle_task
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress


class BundleModel:
    """The exported model of a bundle, loaded for inference on the CPU.

    Args:
        bundle: The bundle's directory.
        metadata: The content of its `model.json`.

    Attributes:
        task: The task that the model was trained for.

    Raises:
        ProbeNASError: If the model cannot be loaded.
    """

    def __init__(self, bundle: Path, metadata: ModelMetadata) -> None:
        self._bundle = bundle
        self._metadata = metadata
        self._exporter = OnnxExporter()
        self._session = self._exporter.load_file(bundle / MODEL_FILE)
        height, width = metadata.input_shape
        self._preprocessor = Preprocessor(
            height=height,
            width=width,
            resize_mode=metadata.preprocessing.resize_mode,
            intensity_range=metadata.preprocessing.intensity_range,
        )
        self.task = restore_bundle_task(
            metadata.task, num_classes=len(metadata.labels), fields=metadata.extras
        )

    def compute_outputs(
        self, samples: Sequence[Sample], *, progress: ProgressCallback = ignore_progress
    ) -> Iterator[Tensor]:
        """Yield the model's output for each sample. Images are decoded one batch at a time."""
        batches = track_progress(
            itertools.batched(samples, INFERENCE_BATCH_SIZE),
            progress,
            stage="Testing",
            total=math.ceil(len(samples) / INFERENCE_BATCH_SIZE),
            unit="batch",
        )
        pixels = (build_evaluation_cache(batch, self._preprocessor).pixels for batch in batches)
        return self._exporter.run_batches(self._session, pixels)

    def evaluate(
        self,
        samples: Sequence[Sample],
        labels: Sequence[str],
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> Evaluation:
        """Compute the metrics on `samples`, with the settings that the bundle stores.

        Args:
            samples: The test samples.
            labels: The class names that the class IDs of `samples` refer to.
            progress: Receives progress events.
        """
        model_labels = self._metadata.labels
        class_ids = map_class_ids(labels, model_labels)
        samples = [sample.remap_classes(class_ids) for sample in samples]
        metrics = self.task.compute_metrics(
            self.compute_outputs(samples, progress=progress),
            collate_targets([sample.target for sample in samples]),
            torch.tensor([sample.cluster_id for sample in samples]),
            settings=self._metadata.extras,
        )
        return Evaluation(
            bundle=self._bundle,
            task=self._metadata.task,
            labels=model_labels,
            metrics=metrics.to_dict(),
            answers=metrics.create_predictions(samples, model_labels),
        )
