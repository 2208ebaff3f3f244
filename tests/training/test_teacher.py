"""The input shape of a teacher, and the key of its cached embeddings."""

import numpy as np
import pytest
import torch

from optuna_probenas.models.pretrained.model import PretrainedModel, resolve_pretrained_model
from optuna_probenas.training.teacher import Teacher, compute_teacher_key
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER_MODEL
from tests.support.timm_models import save_random_model

SMALL_VIT = {"depth": 1, "embed_dim": 48, "num_heads": 3}
# The arguments that make each architecture small, and its expected side for a resolution of 168.
CASES = {
    "vit_small_patch14_dinov2": (SMALL_VIT, 168),
    "vit_small_patch16_224": (SMALL_VIT, 160),
    "vit_small_patch16_dinov3": (SMALL_VIT, 160),
    "xcit_nano_12_p16_224": ({"depth": 1}, 160),
    "test_convnext": ({}, 160),
    "test_resnet": ({}, 168),
    "maxvit_pico_rw_256": ({}, 160),
    "levit_128s": ({"depth": (1, 1, 1)}, 192),
    "hiera_tiny_224": ({"embed_dim": 16}, 160),
    "sam2_hiera_tiny": ({"embed_dim": 16}, 160),
    "resmlp_12_224": ({}, 224),
    "naflexvit_base_patch16_gap": (SMALL_VIT, 160),
}


@pytest.mark.parametrize("name", CASES)
def test_teacher_embeds_every_pixel(name, tmp_path):
    model_args, expected_side = CASES[name]
    save_random_model(name, tmp_path / name, **model_args)
    model = resolve_pretrained_model(tmp_path / name, "teacher")
    pixels = np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype=np.uint8)

    for aspect_ratio in (1.78, 1.0):
        teacher = Teacher(
            model, aspect_ratio=aspect_ratio, resolution=168, device=torch.device("cpu")
        )
        (embeddings,) = teacher.compute_embeddings(pixels)
        assert len(embeddings) == len(pixels)
        assert embeddings.isfinite().all()
    assert teacher.input_shape == (expected_side, expected_side)


@pytest.mark.parametrize(
    ("name", "resolutions", "is_weights_hash"),
    [
        (DEFAULT_TEACHER_MODEL, (168, 112), True),
        ("test_resnet", (168, 112), True),
        ("test_vit", (112,), True),
        ("test_vit", (168, 112), False),
        ("test_convnext", (112,), False),
    ],
)
def test_teacher_key_changes_only_if_the_input_is_rounded(
    monkeypatch, name, resolutions, is_weights_hash
):
    monkeypatch.setattr(PretrainedModel, "compute_sha256", lambda _: "weights hash")
    key = compute_teacher_key(resolve_pretrained_model(name, "teacher"), resolutions)
    assert (key == "weights hash") == is_weights_hash
