"""The single pass over a dataset's images that precedes splitting."""

import functools
import itertools
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import loky
import numpy as np

from optuna_probenas.data.concurrency import get_worker_count
from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.deduplication.clustering import cluster_near_duplicates
from optuna_probenas.data.deduplication.sequences import cluster_sequences
from optuna_probenas.data.image_refs import ImageFile, ImageRef, get_file_version
from optuna_probenas.data.image_summaries import BatchSummary, summarize_images
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.runtime.constants import IntensityRange
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.utils.progress import (
    ProgressCallback,
    ProgressEvent,
    ProgressTracker,
    ignore_progress,
)

MAX_BATCH_SIZE = 64
# With fewer images, starting worker processes takes longer than they save.
MIN_PROCESS_POOL_IMAGE_COUNT = 5000
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc keeps freed memory, which it would otherwise page in again for every batch.
    "MALLOC_MMAP_THRESHOLD_": str(2**24),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


@dataclass(frozen=True, kw_only=True)
class InspectedImage:
    """A sample and the properties of its image that splitting needs.

    Attributes:
        sample: The sample, without a cluster ID.
        resized_pixel_hash: A hash that exact duplicates share, even in different file formats.
        image_range: The range of its values if it has more than 8 bits, and otherwise None.
        thumbnail: The input of near-duplicate detection.
        color_grid: The input of sequence detection and of fingerprint matching.
        color_histogram: The input of scene detection.
        longer_side: The longer side of the decoded image. A large JPEG is decoded at reduced scale.
        is_grayscale: Whether all its channels are equal, up to compression artifacts.
    """

    sample: Sample
    resized_pixel_hash: str
    image_range: IntensityRange | None
    thumbnail: Pixels
    color_grid: Pixels
    color_histogram: np.ndarray
    longer_side: int
    is_grayscale: bool


def inspect_images(
    dataset: ImageDataset,
    images: Sequence[tuple[ImageRef, int]],
    used_hashes: UsedImageHashes,
    *,
    progress: ProgressCallback = ignore_progress,
) -> list[InspectedImage]:
    """Decode, hash and summarize images in parallel, and skip the unreadable ones.

    Args:
        dataset: The dataset that the images belong to.
        images: Each image with its class ID, which is ignored if it has boxes or a mask.
        used_hashes: Determines `Sample.is_used_by_search`.
        progress: Receives one step per image.
    """
    dataset.load_annotations(progress)
    images = [pair for pair in images if not dataset.is_unreadable(pair[0])]
    # A small dataset has smaller batches, so that every worker gets several.
    batch_size = min(MAX_BATCH_SIZE, 1 + len(images) // (4 * get_worker_count()))
    batches = list(itertools.batched(images, batch_size))
    summarize = functools.partial(summarize_images, search_resize_mode=used_hashes.resize_mode)
    event = ProgressEvent(
        stage="Reading images", total=len(images), unit="image", is_transient=True
    )
    inspected_images: list[InspectedImage] = []
    with (
        ProgressTracker(progress, event) as tracker,
        _create_executor([image for image, _ in images]) as executor,
    ):
        futures = [executor.submit(summarize, [image for image, _ in batch]) for batch in batches]
        try:
            for batch, future in zip(batches, futures, strict=True):
                summary = future.result()
                inspected_images += _create_inspected_images(dataset, batch, summary, used_hashes)
                tracker.advance(len(batch))
        finally:
            # After an error or an interrupt, the executor would first finish every batch.
            for future in futures:
                future.cancel()
    return inspected_images


def assign_clusters(
    inspected_images: Sequence[InspectedImage], *, progress: ProgressCallback = ignore_progress
) -> tuple[list[Sample], list[int]]:
    """Cluster near-duplicate images, video frames and tiles.

    Returns:
        The samples with `cluster_id` and `position` set, and the strata that are nearly one single
        cluster.
    """
    samples = [inspected.sample for inspected in inspected_images]
    names = [sample.image.name for sample in samples]
    strata = np.array([sample.target.stratum for sample in samples])
    cluster_ids, single_cluster_strata = cluster_near_duplicates(
        names,
        np.array([inspected.thumbnail for inspected in inspected_images]),
        strata,
        progress=progress,
    )
    clusters = cluster_sequences(
        names,
        np.array([inspected.color_grid for inspected in inspected_images]),
        strata,
        cluster_ids=cluster_ids,
        single_cluster_strata=single_cluster_strata,
    )
    clustered_samples = [
        replace(sample, cluster_id=cluster_id, position=position)
        for sample, cluster_id, position in zip(
            samples, clusters.cluster_ids.tolist(), clusters.positions, strict=True
        )
    ]
    return clustered_samples, clusters.single_cluster_strata


def _create_executor(images: Sequence[ImageRef]) -> Executor:
    """Return processes for many files, whose parsing holds the GIL, and otherwise threads."""
    worker_count = get_worker_count()
    is_picklable = all(isinstance(image, ImageFile) for image in images)
    if worker_count > 1 and is_picklable and len(images) >= MIN_PROCESS_POOL_IMAGE_COUNT:
        return loky.ProcessPoolExecutor(
            worker_count,
            env=WORKER_ENVIRONMENT,
            # Only the parent handles Ctrl-C.
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )
    return ThreadPoolExecutor(worker_count)


def _create_inspected_images(
    dataset: ImageDataset,
    batch: Sequence[tuple[ImageRef, int]],
    summary: BatchSummary,
    used_hashes: UsedImageHashes,
) -> Iterator[InspectedImage]:
    """Combine the readable images of a batch with their targets, and report the others."""
    readable_images = []
    for (image, class_id), error in zip(batch, summary.errors, strict=True):
        if error is None:
            readable_images.append((image, class_id))
        else:
            dataset.report_unreadable_image(image, error)
    for index, (image, class_id) in enumerate(readable_images):
        properties = summary.properties[index]
        hashes = (properties.image_hash, properties.hash_in_search)
        sample = Sample(
            image=image,
            target=dataset.load_target(image, class_id),
            image_hash=properties.image_hash,
            file_version=get_file_version(image),
            is_used_by_search=not used_hashes.searched.isdisjoint(hashes),
            fingerprint=summary.fingerprints[index],
        )
        yield InspectedImage(
            sample=sample,
            resized_pixel_hash=properties.resized_pixel_hash,
            image_range=properties.image_range,
            thumbnail=summary.thumbnails[index],
            color_grid=summary.color_grids[index],
            color_histogram=summary.color_histograms[index],
            longer_side=properties.longer_side,
            is_grayscale=summary.is_grayscale[index],
        )
