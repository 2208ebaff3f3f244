"""`PreviousModel`: a trained model that a new training starts from and is compared with."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.splits import Splits
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.schemas.images import ImageManifest
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import (
    MANIFEST_FILE,
    METADATA_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    read_image_manifest,
    read_model_metadata,
)
from optuna_probenas.storage.finalists import find_recommended_bundle
from optuna_probenas.utils.files import translate_disk_errors, write_atomically

COPY_DIRECTORY = ".earlier-model"
# The metadata is last, so that an interrupted copy is incomplete.
_REQUIRED_FILES = (MODEL_FILE, WEIGHTS_FILE, MANIFEST_FILE, METADATA_FILE)


@dataclass(frozen=True, kw_only=True)
class PreviousModel:
    """A bundle with an image manifest. Without one, it could be tested on its training images.

    Attributes:
        directory: The bundle.
        metadata: Its `model.json`.
        manifest: Its `photos.json`.
    """

    directory: Path
    metadata: ModelMetadata
    manifest: ImageManifest

    @classmethod
    def from_bundle(cls, bundle: Path) -> PreviousModel | None:
        """Read a bundle, or return None if it lacks a required file."""
        if not all((bundle / name).exists() for name in _REQUIRED_FILES):
            return None
        metadata = read_model_metadata(bundle)
        manifest = read_image_manifest(bundle)
        if metadata is None or manifest is None:
            return None
        return cls(directory=bundle, metadata=metadata, manifest=manifest)

    @classmethod
    def from_recommended(cls, models_directory: Path) -> PreviousModel | None:
        """Read the recommended bundle of the last training, if there is a complete one."""
        bundle = find_recommended_bundle(models_directory)
        return None if bundle is None else cls.from_bundle(bundle)

    @classmethod
    def from_copy(cls, models_directory: Path) -> PreviousModel | None:
        """Read the copy that `copy_to` made, if there is a complete one."""
        return cls.from_bundle(models_directory / COPY_DIRECTORY)

    def copy_to(self, models_directory: Path) -> PreviousModel:
        """Copy the model, because its bundle is about to be replaced or belongs to another run.

        Returns:
            The copy.
        """
        destination = models_directory / COPY_DIRECTORY
        if self.directory == destination:
            return self
        with translate_disk_errors(destination):
            (destination / METADATA_FILE).unlink(missing_ok=True)
        for name in _REQUIRED_FILES:
            write_atomically(destination / name, (self.directory / name).read_bytes())
        return dataclasses.replace(self, directory=destination)

    def extend_used_hashes(self, used_hashes: UsedImageHashes) -> UsedImageHashes:
        """Add this model's images to those that a new split must treat as used.

        Its training and validation images then stay out of the test set, and its training images
        out of the validation set.
        """
        return UsedImageHashes(
            searched=frozenset(used_hashes.searched | self.manifest.seen_hashes),
            resize_mode=used_hashes.resize_mode,
            trained=frozenset(self.manifest.training_hashes),
        )

    def is_outdated(self, splits: Splits) -> bool:
        """Return whether the dataset has changed since the model was trained."""
        return self.manifest.content_digest != splits.content_digest

    def has_architecture(self, architecture: Architecture) -> bool:
        """Return whether the model's weights fit `architecture`."""
        return architecture.to_dict() == self.metadata.architecture.to_dict()
