"""Records about individual images: test predictions, split membership and label issues."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field, SerializeAsAny

from optuna_probenas.schemas.base import FileRecord, Record

type Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class ImagePrediction(Record):
    """What a model predicted for one image. Each task reads it as one of the subclasses.

    Attributes:
        file: Path of the image, relative to the dataset.
        image_hash: Hash of the image.
    """

    file: str
    image_hash: Annotated[str, Field(alias="identity")]


class ClassPrediction(ImagePrediction):
    """The predicted class of an image.

    Attributes:
        label: The class that the dataset gives it.
        predicted: The class that the model gives it.
        probability: Probability of `predicted`, or None if there is no estimate.
    """

    label: str
    predicted: str
    probability: float | None = None


class ImageScore(ImagePrediction):
    """How well a prediction matches the annotations of an image.

    Attributes:
        selection_metric: The match, from 0 to 1.
        note: The match as text.
    """

    selection_metric: Annotated[float, Field(alias="merit")]
    note: str


class ImageManifest(FileRecord):
    """The content of a bundle's `photos.json`.

    Attributes:
        test_predictions: The prediction for each test image.
        training_hashes: Hashes of the images that the model was trained on.
        validation_hashes: Hashes of the images that it was validated on.
        content_digest: Hash of the whole dataset.
        test_cluster_ids: The cluster of each test image. Absent in earlier bundles.
        seen_fingerprints: Perceptual fingerprints of the training and validation images, in
            hexadecimal. Absent in earlier bundles.
    """

    FORMAT: ClassVar[int] = 1

    test_predictions: Annotated[Sequence[SerializeAsAny[ImagePrediction]], Field(alias="held_out")]
    training_hashes: Annotated[list[str], Field(alias="training")]
    validation_hashes: Annotated[list[str], Field(alias="choice")]
    content_digest: Annotated[str, Field(alias="content")]
    test_cluster_ids: Annotated[Sequence[int], Field(alias="held_out_groups")] = ()
    seen_fingerprints: Annotated[Sequence[Fingerprint], Field(alias="fingerprints")] = ()

    @property
    def seen_hashes(self) -> set[str]:
        """Hashes of the training and validation images, which must not be used for a test."""
        return {*self.training_hashes, *self.validation_hashes}


class LabelIssues(FileRecord):
    """The content of `doubtful_labels.json`.

    Attributes:
        checked_count: Number of training images that were checked.
        issues: The images that are probably mislabeled, with the class that they resemble.
    """

    FORMAT: ClassVar[int] = 1

    checked_count: Annotated[int, Field(alias="checked")]
    issues: Annotated[list[ClassPrediction], Field(alias="doubts")]
