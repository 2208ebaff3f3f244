"""The training, validation and test sets of a dataset."""

import functools
from collections.abc import Sequence, Set
from dataclasses import dataclass

from optuna_probenas.data.samples import Sample, count_classes
from optuna_probenas.runtime.constants import (
    FULL_INTENSITY_RANGE,
    RESIZE_STRETCH,
    IntensityRange,
    Shape,
)
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.schemas.model_metadata import SplitSummary
from optuna_probenas.utils.hashing import hash_json


@dataclass(frozen=True, kw_only=True)
class Splits:
    """Disjoint sets of samples, and statistics of their images.

    Attributes:
        labels: Class names, by class ID.
        training: The training set.
        validation: The set that selects the epoch, the data type and the finalist.
        test: The set that metrics are reported on.
        test_source: The name of the dataset's own split that became the test set, or a description
            of the generated one.
        intensity_range: The values that map to black and white in images of more than 8 bits.
        single_cluster_labels: The classes whose images are nearly all near-duplicates of each
            other, which therefore occur in several sets.
        gap_count: The number of frames that were left out, because they are next to another set.
        previously_trained_cluster_ids: The clusters with a training image of the previous model.
        unlabeled: Additional training images, for distillation.
        holdout_count: How many samples at the end of `training` successive halving evaluates on
            instead of training on them.
        holdout_gap_count: How many samples before those it does not use, because they are frames
            next to the holdout.
        max_image_side: The longest side of any image if all images are small, and otherwise None.
        color_image_name: The name of one color image, or None if all images are grayscale.
    """

    labels: list[str]
    training: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    test_source: str
    intensity_range: IntensityRange = FULL_INTENSITY_RANGE
    single_cluster_labels: Sequence[str] = ()
    gap_count: int = 0
    previously_trained_cluster_ids: Set[int] = frozenset()
    unlabeled: Sequence[Sample] = ()
    holdout_count: int = 0
    holdout_gap_count: int = 0
    max_image_side: int | None = None
    color_image_name: str | None = None

    def create_preprocessor(self, shape: Shape) -> Preprocessor:
        """Return the preprocessor that resizes these images to `shape`."""
        height, width = shape
        return Preprocessor(height, width, RESIZE_STRETCH, self.intensity_range)

    def compute_digest(self) -> str:
        """Hash the labels, and the samples of each set in order. It is part of stored keys."""
        parts: list[object] = [self.labels]
        for samples in (self.training, self.validation, self.test, self.unlabeled):
            parts.append([(sample.image_hash, sample.target.stratum) for sample in samples])
        if not self.training[0].target.is_determined_by_stratum:
            parts.append(self.content_digest)
        return hash_json(*parts)

    @functools.cached_property
    def content_digest(self) -> str:
        """A hash of the labeled images and their targets, independent of how they are split."""
        entries = [
            (sample.image_hash, sample.target.get_content_key(self.labels))
            for sample in (*self.training, *self.validation, *self.test)
        ]
        return hash_json(sorted(entries))

    def to_record(self) -> SplitSummary:
        """Return the summary that model.json stores."""
        training_clusters = {sample.cluster_id for sample in self.training}
        seen_clusters = training_clusters | self.previously_trained_cluster_ids
        tested_class_ids = count_classes(self.test)
        summary = SplitSummary(
            training_count=len(self.training),
            validation_count=len(self.validation),
            test_count=len(self.test),
            unlabeled_count=len(self.unlabeled),
            test_source=self.test_source,
            test_cluster_count=len({sample.cluster_id for sample in self.test}),
            leaked_test_count=sum(sample.cluster_id in seen_clusters for sample in self.test),
            untested_labels=[
                label
                for class_id, label in enumerate(self.labels)
                if class_id not in tested_class_ids
            ],
            single_cluster_labels=list(self.single_cluster_labels),
        )
        training_sequences = {
            sample.position.sequence_id for sample in self.training if sample.position
        }
        optional_counts = {
            "leaked_validation_count": sum(
                sample.cluster_id in training_clusters for sample in self.validation
            ),
            "shared_sequence_test_count": sum(
                sample.position.sequence_id in training_sequences
                for sample in self.test
                if sample.position and sample.cluster_id not in seen_clusters
            ),
        }
        return summary.replace(**{name: count for name, count in optional_counts.items() if count})
