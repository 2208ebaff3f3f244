"""The images that a search has read, which must stay out of the test set."""

import optuna

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.storage.study_attributes import USED_IMAGE_HASHES_KEY, read_search_subset
from optuna_probenas.storage.study_record import read_study_record


def read_used_image_hashes(study: optuna.Study) -> UsedImageHashes:
    """Return the pixel hashes and image hashes of all images that the search read."""
    hashes = set(study.user_attrs.get(USED_IMAGE_HASHES_KEY, ()))
    if subset := read_search_subset(study):
        hashes.update(image_hash for image_hash, _ in subset.members)
    resize_mode = read_study_record(study).input.resize_mode
    return UsedImageHashes(searched=frozenset(hashes), resize_mode=resize_mode)
