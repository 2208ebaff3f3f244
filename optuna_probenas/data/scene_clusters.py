"""Selects the samples whose scenes are compared, and applies the result to their cluster IDs."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from optuna_probenas.data.deduplication.local_features import FEATURE_IMAGE_SIDE
from optuna_probenas.data.deduplication.scene_matching import SceneImages
from optuna_probenas.data.deduplication.scenes import merge_scenes
from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.inspection import InspectedImage
from optuna_probenas.data.intensity import compute_intensity_range
from optuna_probenas.data.samples import Sample
from optuna_probenas.runtime.constants import IntensityRange
from optuna_probenas.runtime.images import DECODE_ERRORS, Pixels, get_image_shape
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

# A longer continuous video keeps its blocks, which its scenes would chain into one cluster.
MAX_MERGED_SEQUENCE_SIZE = 50


def assign_scene_clusters(
    samples: Sequence[Sample],
    inspected_splits: Sequence[Sequence[InspectedImage]],
    *,
    single_cluster_strata: Container[int],
    progress: ProgressCallback = ignore_progress,
) -> list[Sample]:
    """Merge the clusters that show one scene, within each stratum of each of the dataset's splits.

    Splits are not compared with each other. A printed object also matches itself in another scene,
    which would be reported as a leak between splits that the dataset's author has separated.

    Args:
        samples: The result of `assign_clusters` for the concatenation of `inspected_splits`.
        inspected_splits: The images of each split that the dataset provides.
        single_cluster_strata: Strata to leave as they are, because nearly all images are aligned.
        progress: Receives the progress of searching and matching.
    """
    inspected_images = [inspected for split in inspected_splits for inspected in split]
    split_ids = [split_id for split_id, split in enumerate(inspected_splits) for _ in split]
    sequence_ids = [
        sample.position.sequence_id if sample.position and sample.position.gap_length else None
        for sample in samples
    ]
    sequence_sizes = Counter(filter(lambda sequence_id: sequence_id is not None, sequence_ids))
    members_by_group = defaultdict(list)
    for index, sample in enumerate(samples):
        is_in_long_video = sequence_sizes[sequence_ids[index]] > MAX_MERGED_SEQUENCE_SIZE
        if not is_in_long_video and sample.target.stratum not in single_cluster_strata:
            members_by_group[split_ids[index], sample.target.stratum].append(index)

    images = create_scene_images(
        [sample.image for sample in samples],
        [inspected.image_range for inspected in inspected_images],
        np.array([inspected.color_histogram for inspected in inspected_images]),
    )
    cluster_ids = merge_scenes(
        images,
        np.array([sample.cluster_id for sample in samples]),
        [np.array(members) for members in members_by_group.values()],
        progress=progress,
    )
    return [
        sample if sample.cluster_id == cluster_id else replace(sample, cluster_id=cluster_id)
        for sample, cluster_id in zip(samples, cluster_ids.tolist(), strict=True)
    ]


def create_scene_images(
    images: Sequence[ImageRef],
    image_ranges: Sequence[IntensityRange | None],
    histograms: np.ndarray,
) -> SceneImages:
    """Build the input of `merge_scenes`. `image_ranges` is None for each 8-bit image."""
    names = [image.name for image in images]
    # Sorting by length first puts `9.jpg` before `10.jpg`.
    name_order = sorted(range(len(names)), key=lambda index: (len(names[index]), names[index]))
    return SceneImages(
        name_ranks=np.argsort(name_order),
        histograms=histograms,
        read_image=lambda index: _read_pixels(images[index], image_ranges[index]),
    )


def _read_pixels(image: ImageRef, image_range: IntensityRange | None) -> Pixels:
    """Decode an image again, at the size for local features."""
    try:
        # A JPEG is decoded with sides of at least twice `min_side`.
        decoded = image.read(FEATURE_IMAGE_SIDE // 2)
    except DECODE_ERRORS:
        # The file has changed since it was first read. `reread_image` reports that in training.
        return np.zeros((1, 1, 3), np.uint8)
    height, width = get_image_shape(decoded)
    scale = min(1, FEATURE_IMAGE_SIDE / math.sqrt(height * width))
    preprocessor = Preprocessor(
        math.ceil(scale * height),
        math.ceil(scale * width),
        intensity_range=compute_intensity_range([image_range]),
    )
    return preprocessor.resize(decoded)
