"""Train the networks of the table on one dataset."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from benchmarks.tabular.dataset import TableDataset
from benchmarks.tabular.table import Network, Training
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.model_factory import ModelFactory
from optuna_probenas.pipeline.teacher_embeddings import prepare_teacher_embeddings
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.validation import evaluate_model

# Augmentation is slow from images that are much larger than its output.
CACHED_RESOLUTIONS = (64, 96, 128, 160, 224)


class NetworkTrainer:
    """Trains networks with the recipe and the teacher of `pn.run`, for a fixed sample count."""

    def __init__(self, dataset: TableDataset, context: PipelineContext) -> None:
        self._dataset = dataset
        self._context = context
        self._space = PretrainedSpace()
        self._teacher_embeddings = prepare_teacher_embeddings(dataset.spec, context)

    def train(self, network: Network, *, seed: int, sample_count: int) -> Training:
        """Train `network`, and evaluate it on the validation and test sets."""
        spec = self._dataset.spec
        shape_policy = self._dataset.search.input_shape_policy
        data_cache = self._context.data_cache
        architecture = network.create_architecture(self._space).with_shape_policy(shape_policy)
        # The cache reuses any image that is large enough, so the small ones are decoded first.
        for resolution in CACHED_RESOLUTIONS:
            images = data_cache.load_training_images([shape_policy.compute_shape(resolution)])
            if resolution >= network.resolution:
                break
        model = ModelFactory(spec.task, spec.sources, images).create_model(architecture, seed=seed)
        recipe = dataclasses.replace(
            spec.get_recipe(architecture),
            epochs=round(sample_count / spec.training_sample_count),
            seed=seed,
        )
        validation_images = data_cache.load_validation_images(architecture.input_shape)
        config = TrainingConfig(
            task=spec.task,
            recipe=recipe,
            training_images=images,
            validation_images=validation_images,
            device=spec.device,
            teacher_embeddings=self._teacher_embeddings,
        )
        train_network(model, config)
        validation, test = (
            evaluate_model(model.to(spec.device), spec.task, cache, batch_size=recipe.batch_size)
            for cache in (validation_images, data_cache.load_test_images(architecture.input_shape))
        )
        return Training(
            network=network.network,
            dataset=self._dataset.name,
            seed=seed,
            sample_count=sample_count,
            validation_accuracy=round(100 * validation.selection_metric, 2),
            validation_loss=round(validation.loss, 4),
            test_accuracy=round(100 * test.selection_metric, 2),
            test_loss=round(test.loss, 4),
        )


def train_missing_networks(
    dataset: TableDataset,
    networks: Sequence[Network],
    directory: Path,
    *,
    seed: int,
    sample_count: int,
) -> None:
    """Train the `networks` that have no such result in `directory` yet, and append each result."""
    with dataset.open_context() as context:
        trainer = NetworkTrainer(dataset, context)
        for network in networks:
            finished_keys = {
                (row.network, row.dataset, row.seed, row.sample_count)
                for row in Training.read_all(directory)
            }
            if (network.network, dataset.name, seed, sample_count) not in finished_keys:
                training = trainer.train(network, seed=seed, sample_count=sample_count)
                Training.append_all(directory, [training])
