"""Construction and weight initialization of the models that the pipeline trains."""

from pathlib import Path
from typing import cast

from torch import nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cnn.network import CNN
from optuna_probenas.models.layers.folded import FoldedBackbone
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.storage.loading import load
from optuna_probenas.tasks.base import Task
from optuna_probenas.training.weight_transfer.batch_norm_folding import fold_cnn, unfold_cnn
from optuna_probenas.training.weight_transfer.initializer import WeightInitializer
from optuna_probenas.utils.machine_lock import compute_lock


class ModelFactory:
    """Builds models in their training form, and converts them back afterwards.

    Args:
        task: The task, which supplies the head.
        sources: The base models.
        images: Training images, on which inherited weights are calibrated.
    """

    def __init__(self, task: Task, sources: PretrainedSources, images: ImageCache) -> None:
        self._task = task
        self._sources = sources
        self._initializer = WeightInitializer(
            sources.all_base_models,
            lambda count, _: images.pixels[:count],
            large_inputs=task.resource_profile.has_large_inputs,
        )

    def create_model(
        self, architecture: Architecture, *, seed: int, initial_bundle: Path | None = None
    ) -> nn.Module:
        """Build a model in its training form, and initialize its weights.

        Args:
            architecture: The architecture from the search.
            seed: Seed of the weights that are not inherited.
            initial_bundle: A bundle of the same architecture. It replaces the base model as the
                source of all weights but the head's.
        """
        training_architecture = self._sources.get_training_architecture(architecture)
        model = self._task.build_model(training_architecture, seed)
        backbone = model.get_submodule("backbone")
        if initial_bundle is not None:
            initial_model = load(initial_bundle)
            initial_backbone = initial_model.get_submodule("backbone")
            if training_architecture is architecture:
                backbone.load_state_dict(initial_backbone.state_dict())
            else:
                fold_cnn(cast(CNN, initial_backbone), cast(FoldedBackbone, backbone))
            self._task.copy_task_layers(initial_model, model)
        else:
            self._initializer.initialize(training_architecture, backbone)
        return model

    def restore_architecture(self, model: nn.Module, architecture: Architecture) -> None:
        """Convert `model` in place from its training form to `architecture`."""
        if self._sources.get_training_architecture(architecture) is architecture:
            return
        folded_backbone = cast(FoldedBackbone, model.backbone)
        backbone = cast(CNN, architecture.backbone().eval())
        with compute_lock():
            images = self._initializer.load_calibration_images(architecture.input_shape)
            unfold_cnn(folded_backbone, backbone, images)
        model.backbone = backbone

    def clear_cache(self) -> None:
        """Release the activations that were cached for initializing further models."""
        self._initializer.clear_cache()
