"""The time budget and the cache of the second teacher."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.pipeline import crop_bank
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import create_training_spec


@pytest.fixture(scope="module")
def spec():
    """A specification with 200 training images, whose second teacher gets 80 seconds."""
    images = np.random.default_rng(0).integers(0, 255, (278, 32, 32, 3), np.uint8)
    teacher = SimpleNamespace(compute_sha256=lambda: "0")
    return create_training_spec(
        open_dataset((images, np.repeat([0, 1], 139))),
        UsedImageHashes(),
        options=TrainingOptions(device="cpu", time_limit=1000),
        sources=PretrainedSources(base_models={}, teacher=teacher, crop_teacher=teacher),
    )


@pytest.mark.parametrize(
    ("crops_per_second", "expected_count", "expected_seconds"),
    [(128, 2400, 18.75), (16, 1280, 80), (8, None, 18)],
)
def test_prepare_crop_bank_fits_time_limit_or_gives_up_early(
    spec, clock, tmp_path, monkeypatch, crops_per_second, expected_count, expected_seconds
):
    def embed_batches(model, boxes, *_):
        for _ in range(0, len(boxes), crop_bank.BATCH_SIZE):
            clock.seconds += crop_bank.BATCH_SIZE / crops_per_second
            yield torch.randn(crop_bank.BATCH_SIZE, 8).half()

    monkeypatch.setattr(crop_bank, "_embed_batches", embed_batches)
    context = PipelineContext(
        models_directory=tmp_path, pool=None, data_cache=None, aspect_ratio=1.0, clock=clock
    )
    start_seconds = clock.seconds

    banks = [crop_bank.prepare_crop_bank(spec, context) for _ in range(2)]

    assert clock.seconds - start_seconds == expected_seconds
    assert [bank and len(bank.boxes) for bank in banks] == [expected_count] * 2
