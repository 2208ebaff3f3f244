"""The listing of a dataset. Images and annotations are read on demand."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace

from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.intensity import compute_image_range
from optuna_probenas.data.targets import AnnotationSet, ClassLabel, SampleTarget
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import CLASSIFY, IntensityRange
from optuna_probenas.runtime.images import DECODE_ERRORS, DecodedImage
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

# The size of the test set, if the dataset has no split of its own.
TEST_FRACTION = 0.2

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoadedImage:
    """A decoded image with its hash.

    Attributes:
        decoded: The pixels.
        image_hash: The result of `ImageRef.compute_hash`.
        image_range: The range of its values if it has more than 8 bits, and otherwise None.
    """

    decoded: DecodedImage
    image_hash: str
    image_range: IntensityRange | None


class AnnotationSource:
    """The annotation files of a dataset. They are parsed on first use, because masks are slow.

    Args:
        task: The task that the annotations are for.
        parse: Reads the files.
    """

    def __init__(self, task: str, parse: Callable[[ProgressCallback], AnnotationSet]) -> None:
        self.task = task
        self._parse = parse
        self._annotation_set: AnnotationSet | None = None

    def load(self, progress: ProgressCallback = ignore_progress) -> AnnotationSet:
        """Parse the files, or return the result of the first call."""
        if self._annotation_set is None:
            self._annotation_set = self._parse(progress)
        return self._annotation_set


@dataclass(frozen=True, kw_only=True)
class ImageDataset:
    """References to the images of a dataset, by class and by split.

    Attributes:
        name: The path of the dataset, or another name for use in messages.
        images_by_label: The images of each class, except those in `eval_splits`. A dataset with
            boxes or masks has all of them under one placeholder label.
        unlabeled_images: Training images without a label.
        eval_splits: The dataset's own "val" and "test" splits, if it has any.
        layout_error: Why the labels are ambiguous, if they are. It is raised only where labels are
            needed, because a search can run without them.
        full_class_count: The number of classes in the whole source, if only a part is listed.
        unreadable_images: The images that `load_image` has failed on.
        annotation_source: The boxes or masks, or None for a classification dataset.
        format_name: The format in which a directory was read, for use in messages.
        source_paths: The files or directories that the labels were read from.
    """

    name: str
    images_by_label: dict[str, list[ImageRef]] = field(default_factory=dict)
    unlabeled_images: list[ImageRef] = field(default_factory=list)
    eval_splits: dict[str, ImageDataset] = field(default_factory=dict)
    layout_error: str | None = None
    full_class_count: int | None = None
    unreadable_images: set[ImageRef] = field(default_factory=set)
    annotation_source: AnnotationSource | None = None
    format_name: str = ""
    source_paths: Sequence[str] = ()

    @property
    def task(self) -> str:
        """The name of the task that the dataset is labeled for."""
        return self.annotation_source.task if self.annotation_source else CLASSIFY

    @property
    def class_count(self) -> int:
        """The number of labels that have at least one image."""
        if self.full_class_count:
            return self.full_class_count
        return sum(1 for images in self.images_by_label.values() if images)

    def list_images(self) -> list[ImageRef]:
        """Return the labeled and then the unlabeled images, except those in `eval_splits`."""
        labeled_images = [image for images in self.images_by_label.values() for image in images]
        return labeled_images + self.unlabeled_images

    def has_usable_labels(self) -> bool:
        """Return whether any image has a class label, or an annotation that was not excluded."""
        if self.annotation_source:
            return not all(map(self.is_unreadable, self.list_images()))
        return self.class_count > 0

    def with_test_split(self, test_images: Set[ImageRef]) -> ImageDataset:
        """Return a copy whose only evaluation split is a "test" split with `test_images`."""
        training_by_label = {}
        test_by_label = {}
        for label, images in self.images_by_label.items():
            training_by_label[label] = [image for image in images if image not in test_images]
            test_by_label[label] = [image for image in images if image in test_images]
        test_split = ImageDataset(
            name=self.name, images_by_label=test_by_label, annotation_source=self.annotation_source
        )
        return replace(self, images_by_label=training_by_label, eval_splits={"test": test_split})

    def load_annotations(self, progress: ProgressCallback = ignore_progress) -> AnnotationSet:
        """Return the boxes or masks. The files are parsed on the first call only.

        A classification dataset has an empty set.

        Raises:
            ProbeNASError: If too many annotations are invalid.
        """
        if self.annotation_source is None:
            return AnnotationSet(labels=[], annotations={})
        return self.annotation_source.load(progress)

    def load_target(self, image: ImageRef, class_id: int) -> SampleTarget:
        """Return the boxes or the mask of an image if it has any, and otherwise `class_id`."""
        return self.load_annotations().annotations.get(image.name) or ClassLabel(class_id)

    def load_image(self, image: ImageRef, min_side: int) -> LoadedImage | None:
        """Decode an image, with enough detail for resizing to a square of side `min_side`.

        Returns:
            None if the image or its annotation is invalid. The image is then added to
            `unreadable_images`, so that it is reported only once.
        """
        if self.is_unreadable(image):
            # The cause is already logged.
            self.unreadable_images.add(image)
            return None
        try:
            return decode_image(image, min_side)
        except DECODE_ERRORS as error:
            self.report_unreadable_image(image, error)
            return None

    def is_unreadable(self, image: ImageRef) -> bool:
        """Return whether an image has failed to decode, or its annotation is invalid."""
        if self.annotation_source and image.name not in self.load_annotations().annotations:
            return True
        return image in self.unreadable_images

    def report_unreadable_image(self, image: ImageRef, error: Exception) -> None:
        """Log a decoding error and add `image` to `unreadable_images`.

        Raises:
            ProbeNASError: If `error` is one, as for an array that is not an image.
        """
        if isinstance(error, ProbeNASError):
            raise error
        logger.warning("Skipped the unreadable image %r: %s", image.name, error)
        self.unreadable_images.add(image)


def decode_image(image: ImageRef, min_side: int) -> LoadedImage:
    """Decode and hash an image, or raise one of `DECODE_ERRORS`. See `ImageRef.read`."""
    decoded = image.read(min_side)
    return LoadedImage(
        decoded=decoded,
        image_hash=image.compute_hash(decoded),
        image_range=compute_image_range(decoded),
    )


def compute_test_count(image_count: int) -> int:
    """Return how many of a class's images go to the test set, if the dataset has no split."""
    return round(TEST_FRACTION * image_count)
