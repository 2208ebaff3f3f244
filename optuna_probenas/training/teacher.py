"""The teacher: a large pretrained model whose image embeddings are distilled into small models."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.exceptions import ProbeNASError, format_error, raise_if_infrastructure_error
from optuna_probenas.models.pretrained.model import PretrainedModel, resolve_pretrained_model
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.training.teacher_choice import (
    DEFAULT_TEACHER,
    DEFAULT_TEACHER_MODEL,
    NO_TEACHER,
    TeacherChoice,
)
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.utils.hashing import hash_json
from optuna_probenas.utils.machine_lock import compute_lock

TEACHER_BATCH_SIZE = 16
MAX_PCA_COMPONENTS = 128


def resolve_teacher_location(choice: TeacherChoice) -> str:
    """Validate `choice`, and return a string that identifies it from any working directory.

    Raises:
        ProbeNASError: If `choice` is neither a known model nor a model directory.
    """
    if choice is None:
        return NO_TEACHER
    if choice in (DEFAULT_TEACHER, NO_TEACHER):
        return str(choice)
    return resolve_pretrained_model(choice, "teacher").location


def resolve_teacher(location: str) -> PretrainedModel | None:
    """Return the model for a result of `resolve_teacher_location`, or None for no teacher."""
    if location == NO_TEACHER:
        return None
    name = DEFAULT_TEACHER_MODEL if location == DEFAULT_TEACHER else location
    return resolve_pretrained_model(name, "teacher")


def is_hub_teacher(teacher: PretrainedModel | None) -> bool:
    """Return whether `teacher` is downloaded, so that optional base models may be downloaded too.

    A user who disables the teacher, or names a local one, may have no access to the model hub.
    """
    return teacher is not None and teacher.directory is None


def compute_teacher_key(model: PretrainedModel, resolutions: Iterable[int]) -> str:
    """Return the digest that identifies a teacher's embeddings in cache keys and study settings.

    It is the hash of the weights, combined with the side multiple if rounding to that affects any
    of `resolutions`. Embeddings of inputs that were not rounded are therefore never reused.
    """
    side_multiple = model.get_side_multiple()
    is_divisible = all(resolution % side_multiple == 0 for resolution in resolutions)
    if side_multiple == 1 or (is_divisible and model.config["fixed_input_size"]):
        return model.compute_sha256()
    return hash_json(model.compute_sha256(), side_multiple)


class Teacher:
    """A loaded pretrained model that computes image embeddings.

    Args:
        model: The model to load.
        aspect_ratio: The aspect ratio of its input.
        resolution: The side of a square with the area of its input, in pixels.
        device: The device to run on.

    Attributes:
        input_shape: The shape to which images are resized. Its sides are multiples of the model's
            patch size. A model that cannot run at that shape gets the one it was trained with.
    """

    def __init__(
        self, model: PretrainedModel, *, aspect_ratio: float, resolution: int, device: torch.device
    ) -> None:
        self._device = device
        self._dtype = _select_dtype(device)
        scale, shift = model.get_input_transform()
        self._input_scale = scale[:, None, None]
        self._input_shift = shift[:, None, None]
        model.download_weights()

        shape_policy = InputShapePolicy(aspect_ratio=aspect_ratio)
        shape = shape_policy.compute_divisible_shape(resolution, model.get_side_multiple())
        options = {"img_size": shape} if model.config["fixed_input_size"] else {}
        try:
            self._load_network(model, shape, options)
        except ProbeNASError:
            # timm does not declare which models it can adapt to another shape.
            _, height, width = model.config["input_size"]
            self._load_network(model, (height, width), {})

    def compute_embeddings(self, pixels: Pixels) -> Iterator[Tensor]:
        """Yield the embeddings of each batch, as float32 on the CPU.

        A Transformer's embedding is its class token, concatenated with the mean of its tokens.

        Args:
            pixels: uint8 images, of shape (images, height, width, 3).
        """
        for start in range(0, len(pixels), TEACHER_BATCH_SIZE):
            with compute_lock(), torch.no_grad(), KernelDispatchMode():
                embeddings = self._embed_batch(pixels[start : start + TEACHER_BATCH_SIZE])
            yield embeddings.float().cpu()

    def _load_network(
        self, model: PretrainedModel, shape: Shape, options: Mapping[str, object]
    ) -> None:
        """Load `model` for inputs of `shape`, and raise `ProbeNASError` unless it embeds one."""
        self.input_shape = shape
        # timm declares no base class that has `forward_features` and `forward_head`.
        self._network: Any = model.load(options).to(self._device, self._dtype)
        try:
            next(self.compute_embeddings(np.zeros((1, *shape, 3), np.uint8)))
        except Exception as error:
            raise_if_infrastructure_error(error)
            raise ProbeNASError(
                f"The teacher {model.location!r} cannot embed an image of shape {shape}."
                f" {format_error(error)}"
            ) from error

    def _embed_batch(self, pixels: Pixels) -> Tensor:
        images = preprocess_images(pixels, self.input_shape) * self._input_scale + self._input_shift
        features = self._network.forward_features(images.to(self._device, self._dtype))
        embeddings = self._network.forward_head(features, pre_logits=True)
        if isinstance(features, Tensor) and features.dim() == 3:
            return torch.cat([embeddings, features.mean(1)], 1)
        return embeddings


@dataclass(frozen=True, kw_only=True, eq=False)
class PrincipalComponents:
    """A projection onto principal components, scaled to a mean variance of one."""

    mean: Tensor
    components: Tensor
    scale: Tensor

    def project(self, embeddings: Tensor) -> Tensor:
        """Project `embeddings`, of shape (rows, features)."""
        return (embeddings - self.mean) @ self.components / self.scale


def fit_pca(embeddings: Tensor, *, max_component_count: int) -> PrincipalComponents:
    """Find the principal components of `embeddings`, of shape (rows, features)."""
    mean = embeddings.mean(0)
    centered = embeddings - mean
    _, eigenvectors = torch.linalg.eigh(centered.T @ centered)  # In ascending order of variance.
    components = eigenvectors[:, -min(max_component_count, len(centered) - 1) :]
    scale = (centered @ components).square().mean().sqrt() + 1e-12
    return PrincipalComponents(mean=mean, components=components, scale=scale)


def reduce_with_pca(embeddings: Tensor) -> Tensor:
    """Project `embeddings` onto up to `MAX_PCA_COMPONENTS` of their principal components."""
    return fit_pca(embeddings, max_component_count=MAX_PCA_COMPONENTS).project(embeddings)


def _select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 on a CPU that has instructions for it, and float32 otherwise."""
    capabilities = torch.cpu.get_capabilities()
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16 else torch.float32
