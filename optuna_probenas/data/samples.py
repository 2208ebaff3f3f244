"""A sample is an image with its target. Hashes record which images a run has already used."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from optuna_probenas.data.image_refs import FileVersion, ImageRef, reread_image
from optuna_probenas.data.targets import SampleTarget
from optuna_probenas.runtime.constants import RESIZE_STRETCH
from optuna_probenas.runtime.images import DecodedImage


class SequencePosition(NamedTuple):
    """The position of a frame in its video, or of a row of tiles in their source image.

    Attributes:
        sequence_id: The ID that the images of one video or source image share within a class.
        frame_index: The rank of the frame among those in the dataset. Its copies share it.
        gap_length: How many frames on either side must not be in another split.
    """

    sequence_id: int
    frame_index: int
    gap_length: int


@dataclass(frozen=True, kw_only=True)
class Sample:
    """An image and what a model should predict for it.

    Attributes:
        image: Reference to the image.
        target: Its class label, boxes or mask.
        image_hash: The result of `ImageRef.compute_hash`.
        file_version: The result of `get_file_version` when the image was hashed.
        is_used_by_search: Whether a search has read the image. If so, it is never a test sample.
        cluster_id: The ID that it shares with its near-duplicates, or -1 before clustering.
        position: Its position in a sequence, or None if it is in none.
        fingerprint: A result of `compute_fingerprints`, which re-encoded copies nearly share.
    """

    image: ImageRef
    target: SampleTarget
    image_hash: str
    file_version: FileVersion | None = field(default=None, compare=False)
    is_used_by_search: bool
    cluster_id: int = -1
    position: SequencePosition | None = None
    fingerprint: bytes = field(default=b"", compare=False)

    def read_image(self, min_side: int) -> DecodedImage:
        """Decode the image, and check that it is unchanged. See `reread_image`."""
        return reread_image(
            self.image, min_side, image_hash=self.image_hash, file_version=self.file_version
        )

    def remap_classes(self, new_class_ids: Sequence[int]) -> Self:
        """Return a copy whose target is remapped by `SampleTarget.remap_classes`."""
        return replace(self, target=self.target.remap_classes(new_class_ids))


@dataclass(frozen=True, kw_only=True)
class UsedImageHashes:
    """The images that a search or a previous model has used.

    Attributes:
        searched: Image hashes and resized-pixel hashes of the images to keep out of the test set.
        resize_mode: How the search resized images before it hashed their pixels.
        trained: Image hashes of a previous model's training set. These images are the last choice
            for the validation set.
    """

    searched: Set[str] = frozenset()
    resize_mode: str = RESIZE_STRETCH
    trained: Set[str] = frozenset()


def count_classes(samples: Iterable[Sample]) -> Counter[int]:
    """Count the images, or for a detection dataset the boxes, of each class."""
    return Counter(class_id for sample in samples for class_id in sample.target.get_class_ids())


def describe_scene_count(image_count: int, cluster_count: int) -> str:
    """Describe how many independent observations the test images amount to."""
    scenes = "1 scene" if cluster_count == 1 else f"{cluster_count:,} scenes"
    return (
        f"The {image_count:,} test images show {scenes}. Confidence intervals count scenes, not"
        " images."
    )
