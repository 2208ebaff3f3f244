"""The time budget of the teacher."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.pipeline import teacher_embeddings
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.policy import BudgetPolicy
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import create_training_spec


@pytest.fixture(scope="module")
def spec():
    """A specification with 200 training images, whose teacher gets 120 seconds."""
    images = np.random.default_rng(0).integers(0, 255, (278, 32, 32, 3), np.uint8)
    teacher = SimpleNamespace(compute_sha256=lambda: "0", get_side_multiple=lambda: 1)
    return create_training_spec(
        open_dataset((images, np.repeat([0, 1], 139))),
        UsedImageHashes(),
        options=TrainingOptions(device="cpu", time_limit=1000),
        sources=PretrainedSources(base_models={}, teacher=teacher),
    )


@pytest.mark.parametrize(
    ("images_per_second", "expected_resolution", "expected_count"),
    [(10, 168, 200), (2, 112, 200), (1, 112, 128), (0.1, 112, None)],
)
def test_prepare_teacher_embeddings_reduces_resolution_then_image_count(
    spec, clock, tmp_path, monkeypatch, images_per_second, expected_resolution, expected_count
):
    resolutions = []

    def create_embedder(*_, resolution):
        def embed_samples(samples):
            clock.seconds += len(samples) * (resolution / 112) ** 2 / images_per_second
            return torch.randn(len(samples), 8)

        resolutions.append(resolution)
        return embed_samples

    monkeypatch.setattr(teacher_embeddings, "_create_embedder", create_embedder)
    context = PipelineContext(
        models_directory=tmp_path,
        pool=None,
        data_cache=None,
        aspect_ratio=1.0,
        policy=BudgetPolicy(min_teacher_coverage=0.4),
        clock=clock,
    )

    embeddings = teacher_embeddings.prepare_teacher_embeddings(spec, context)

    assert resolutions[-1] == expected_resolution
    assert (None if embeddings is None else len(embeddings)) == expected_count
    elapsed_seconds = clock.seconds
    cached_embeddings = teacher_embeddings.prepare_teacher_embeddings(spec, context)
    torch.testing.assert_close(cached_embeddings, embeddings)
    assert clock.seconds == elapsed_seconds
