"""The base class of the dense prediction tasks."""

import dataclasses
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast, override

import numpy as np
from torch import Tensor, nn

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.input_shape import compute_resolution
from optuna_probenas.data.inspection import InspectedImage, inspect_images
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.data.splits import Splits
from optuna_probenas.data.targets import Annotation, AnnotationSet, TargetBatch
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.cost_estimation import estimate_dense_model_cost
from optuna_probenas.models.dense_model import DenseModel, build_dense_model
from optuna_probenas.models.space import Space
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.schemas.model_metadata import ObjectStatistics
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.labels import find_shared_labels, map_class_ids
from optuna_probenas.tasks.resources import ResourceProfile
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

RESOLUTIONS = (64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640)
BASE_RESOLUTION = 224  # The search reaches this resolution even if all objects are large.
MAX_RESOLUTION_RATIO = 3.5  # Between the largest and the smallest default resolution.
MAX_UPSCALING = 1.05  # Of the median image.
RESOLUTION_MARGIN = 1.15  # On the resolution that the small objects need.
REPEAT_FACTOR_THRESHOLD = 0.25  # A class in a smaller fraction of the images is oversampled.

DENSE_RESOURCE_PROFILE = ResourceProfile(
    max_rung_evaluation_images=64,
    # A new neck learns slowly at first, so in short jobs the lowest-cost candidate always wins.
    min_rung_job_seconds=16.0,
    rung_time_macs_exponent=0.8,
    max_rung_time_ratio=2.5,
    min_second_rung_time_ratio=2.5,
    inferences_per_training_sample=3.5,
    max_idle_worker_bytes=1.1e9,
    activation_memory_fraction=0.5,  # The many tensor sizes of a neck fragment the heap.
    skips_undertrained_finalists=True,
    has_large_inputs=True,
    reference_pixel_count=160**2,
)


@dataclass(frozen=True)
class DenseTask[AnnotationT: Annotation](Task):
    """A task whose head is a 1×1 convolution on the feature map of a neck.

    Object sizes are fractions of the image side.

    Attributes:
        sufficient_object_pixels: The object size in pixels above which accuracy stops improving.
        max_measured_images: The number of images on which the objects of a bundle are measured.
    """

    resource_profile = DENSE_RESOURCE_PROFILE
    default_pretrained_estimator = "cell read-out"
    sufficient_object_pixels: ClassVar[float]
    max_measured_images: ClassVar[int] = 1000

    @abstractmethod
    def create_head_bias(self) -> Tensor:
        """Create the initial bias of the head, with one element per output channel."""

    @abstractmethod
    def create_decoder(self, input_shape: Shape) -> nn.Module:
        """Create the module that converts the head's map to the output of the exported graph.

        The module's `output_name` attribute names that output.
        """

    @abstractmethod
    def measure_objects(self, target: AnnotationT) -> list[tuple[int, float]]:
        """Return the class ID and the size of each object or region in one image."""

    @abstractmethod
    def rasterize_target(self, target: AnnotationT, shape: Shape) -> Tensor:
        """Render `target` as maps of `shape`, with values from 0 to 1.

        The first `num_classes` maps belong to the classes. A background map may follow.
        """

    def compute_class_sizes(self, targets: Sequence[AnnotationT], quantile: float) -> np.ndarray:
        """Compute a `quantile` of the object sizes of each class that occurs in `targets`.

        Without any object, the result is the size of the whole image.
        """
        objects = [pair for target in targets for pair in self.measure_objects(target)]
        if not objects:
            return np.array([1.0])
        class_ids, sizes = np.array(objects).T
        return np.array(
            [np.quantile(sizes[class_ids == class_id], quantile) for class_id in set(class_ids)]
        )

    def compute_min_relative_stride(self, targets: Sequence[AnnotationT]) -> float:
        """Compute the neck stride below which accuracy drops, as a fraction of the image side."""
        return 0.0

    def select_resolutions(
        self, targets: Sequence[AnnotationT]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Select the input resolutions that resolve the small objects of the smallest class.

        Returns:
            The default resolutions, and the smaller ones that a widened space adds.
        """
        object_size = self.compute_class_sizes(targets, 0.25).min()
        needed_resolution = RESOLUTION_MARGIN * self.sufficient_object_pixels / object_size
        image_resolution = np.median([compute_resolution(target.shape) for target in targets])
        limit = min(MAX_UPSCALING * image_resolution, max(BASE_RESOLUTION, needed_resolution))
        usable = [side for side in RESOLUTIONS if side <= max(limit, RESOLUTIONS[1])]
        default = tuple(side for side in usable if MAX_RESOLUTION_RATIO * side >= usable[-1])
        smaller = tuple(side for side in usable if side not in default)
        return default, smaller

    def resolve_class_names(self, annotations: AnnotationSet, model_labels: list[str]) -> list[str]:
        """Return the name of each class of `annotations`, to match it with `model_labels`."""
        return annotations.labels

    @override
    def read_evaluation_samples(
        self,
        dataset: ImageDataset,
        model_labels: Sequence[list[str]],
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> tuple[list[InspectedImage], list[str]]:
        annotation_set = dataset.load_annotations(progress)
        class_names = self.resolve_class_names(annotation_set, model_labels[0])
        dataset_labels = {
            class_names[class_id]
            for annotation in annotation_set.annotations.values()
            for class_id in annotation.get_class_ids()
        }
        labels = find_shared_labels(dataset_labels, model_labels, dataset_name=dataset.name)
        class_ids = map_class_ids(class_names, labels)
        splits = [dataset, *dataset.eval_splits.values()]
        images = [(image, 0) for split in splits for image in split.list_images()]
        remapped_images = [
            dataclasses.replace(image, sample=image.sample.remap_classes(class_ids))
            for image in inspect_images(dataset, images, UsedImageHashes(), progress=progress)
        ]
        return remapped_images, labels

    @override
    def adapt_space(self, space: Space, subset: SearchSubset) -> Space:
        targets = cast(Sequence[AnnotationT], subset.annotations)
        resolutions, smaller_resolutions = self.select_resolutions(targets)
        min_relative_stride = self.compute_min_relative_stride(targets)
        return space.for_dense_task(resolutions, smaller_resolutions, min_relative_stride)

    @override
    def compute_object_statistics(
        self, splits: Splits, architecture: Architecture
    ) -> ObjectStatistics:
        step = math.ceil(len(splits.training) / self.max_measured_images)
        sizes_by_label = defaultdict(list)
        for sample in splits.training[::step]:
            for class_id, size in self.measure_objects(cast(AnnotationT, sample.target)):
                sizes_by_label[splits.labels[class_id]].append(size * architecture.input_size)
        _, map_height, _ = architecture.get_neck_input_shapes()[0]
        return ObjectStatistics(
            stride=round(architecture.input_shape[0] / map_height),
            median_sizes={
                label: round(float(np.median(sizes)), 2) for label, sizes in sizes_by_label.items()
            },
        )

    @override
    def build_model(self, architecture: Architecture, seed: int | None = None) -> DenseModel:
        return build_dense_model(
            architecture, head_bias=self.create_head_bias(), decoder=self.create_decoder, seed=seed
        )

    @override
    def estimate_cost(self, architecture: Architecture) -> Cost | None:
        return estimate_dense_model_cost(architecture, len(self.create_head_bias()))

    @override
    def copy_task_layers(self, source_model: nn.Module, target_model: nn.Module) -> None:
        neck = cast(DenseModel, target_model).neck
        neck.load_state_dict(cast(DenseModel, source_model).neck.state_dict())
        neck.is_trained = True

    @override
    def decode_outputs(self, outputs: Tensor, input_shape: Shape) -> Tensor:
        return self.create_decoder(input_shape)(outputs)

    @override
    def compute_sampling_weights(self, targets: TargetBatch) -> np.ndarray:
        """Apply repeat factor sampling: an image has the factor of its rarest class."""
        occurrences = np.zeros((len(targets), self.num_classes))
        for row, target in zip(occurrences, targets, strict=True):
            row[target.get_class_ids()] = 1
        class_factors = np.sqrt(REPEAT_FACTOR_THRESHOLD / occurrences.mean(0).clip(1e-9))
        return (occurrences * class_factors).max(1, initial=1)
