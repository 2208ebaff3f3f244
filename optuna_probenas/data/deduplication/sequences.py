"""Adds video frames and image tiles to the clusters of near-duplicates.

A sequence is the frames of one video, or the tiles of one source image. It is one cluster if its
class has enough other clusters to fill the splits. Otherwise it is divided into contiguous blocks,
and the partition leaves a gap where two splits meet.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.data.deduplication.clustering import cluster_by_keys, has_dominant_cluster
from optuna_probenas.data.deduplication.file_names import (
    Origin,
    SourceKind,
    get_original_keys,
    parse_origins,
)
from optuna_probenas.data.deduplication.fingerprints import standardize_grids
from optuna_probenas.data.samples import SequencePosition

# Continuity is the probability that a frame is more similar to the next one than to one that is
# `REFERENCE_LAGS` frames away. It is 0.5 for unrelated images, also if they are sorted by subject.
REFERENCE_LAGS = range(8, 17)
MIN_CONTINUITY_FRAME_COUNT = 10
# Numbered files above this continuity are a video. CamVid has over 0.9, and sets of numbered
# photos have up to 0.61. A short sequence must also exceed 0.5 by this many standard errors.
MIN_NUMBERED_CONTINUITY = 0.75
MIN_NUMBERED_Z_SCORE = 4.5
# A named video above this continuity needs gaps between its splits.
MIN_VIDEO_CONTINUITY = 0.7
# Numbered files are divided into blocks if one sequence has more than this fraction of the class.
MAX_NUMBERED_SEQUENCE_FRACTION = 0.4
# If a class needs blocks, its sequences up to this fraction still stay whole.
MAX_WHOLE_SEQUENCE_FRACTION = 0.15
TARGET_BLOCK_COUNT = 20
# Each gap costs frames, so a short sequence has fewer blocks. Each pair is a number of blocks, and
# the length in frames up to which blocks grow before the sequence is divided into more of them.
SHORT_SEQUENCE_BLOCKS = ((5, 3), (10, 8))
GAP_BLOCK_FRACTION = 1 / 8
# A block boundary cuts a cluster of near-duplicates only if it exceeds both of these sizes.
MAX_UNCUT_CLUSTER_FRACTION = 1 / 3
MAX_UNCUT_CLUSTER_SIZE = 50


@dataclass(frozen=True, kw_only=True)
class SequenceClusters:
    """The clusters of a dataset, including its sequences.

    Attributes:
        cluster_ids: For each image, the index of the first image of its cluster.
        positions: The position of each image in its sequence, or None if it is in none.
        single_cluster_strata: The strata that are nearly one single cluster, which was broken up.
    """

    cluster_ids: np.ndarray
    positions: list[SequencePosition | None]
    single_cluster_strata: list[int]


@dataclass(frozen=True, kw_only=True)
class _ImageSequence:
    """The images of one source within a stratum.

    Attributes:
        kind: What the names say about the source.
        members: The index of each image within the stratum.
        frame_indices: The consecutive frame index of each image. Copies of a frame share it, and
            so does a row of tiles.
        needs_gap: Whether neighboring frames have content in common.
    """

    kind: SourceKind
    members: np.ndarray
    frame_indices: np.ndarray
    needs_gap: bool

    @property
    def frame_count(self) -> int:
        return int(self.frame_indices.max()) + 1

    def compute_block_length(self, stratum_size: int) -> float:
        """Return the number of frames per block."""
        proportional_length = self.frame_count * stratum_size / len(self.members)
        lengths = [1, proportional_length / TARGET_BLOCK_COUNT]
        if self.needs_gap:
            lengths += [
                min(max_length, self.frame_count / block_count)
                for block_count, max_length in SHORT_SEQUENCE_BLOCKS
            ]
        return max(lengths)


def cluster_sequences(
    names: Sequence[str],
    color_grids: np.ndarray,
    strata: np.ndarray,
    *,
    cluster_ids: np.ndarray,
    single_cluster_strata: Sequence[int],
) -> SequenceClusters:
    """Merge the clusters of each sequence, or of each block of a long sequence, within strata.

    Args:
        names: The path of each image.
        color_grids: The stacked results of `create_color_grid`.
        strata: The class of each image.
        cluster_ids: The first result of `cluster_near_duplicates`.
        single_cluster_strata: Its second result.
    """
    original_keys = get_original_keys(names)
    origins = parse_origins(original_keys)
    merged_ids = cluster_ids.copy()
    positions: list[SequencePosition | None] = [None] * len(names)
    single_strata = set(single_cluster_strata)
    sequence_ids = itertools.count()
    for stratum in np.unique(strata).tolist():
        members = np.flatnonzero(strata == stratum)
        sequences = _find_sequences(
            [origins[index] for index in members.tolist()],
            color_grids[members],
            is_single_scene=stratum in single_cluster_strata,
        )
        local_ids, is_broken_up = _cluster_stratum(
            sequences, cluster_ids[members], [original_keys[index] for index in members.tolist()]
        )
        if is_broken_up and len(members) > 2:
            single_strata.add(stratum)
        _, first_indices = np.unique(local_ids, return_index=True)
        merged_ids[members] = members[first_indices][local_ids]
        for sequence, sequence_id in zip(sequences, sequence_ids, strict=False):
            gap_length = max(1, GAP_BLOCK_FRACTION * sequence.compute_block_length(len(members)))
            indices = members[sequence.members].tolist()
            for index, frame_index in zip(indices, sequence.frame_indices.tolist(), strict=True):
                positions[index] = SequencePosition(
                    sequence_id, frame_index, int(gap_length) if sequence.needs_gap else 0
                )
    return SequenceClusters(
        cluster_ids=merged_ids, positions=positions, single_cluster_strata=sorted(single_strata)
    )


def _find_sequences(
    origins: Sequence[Origin | None], color_grids: np.ndarray, *, is_single_scene: bool
) -> list[_ImageSequence]:
    """Find the sequences that names state, and the numbered files whose content is continuous."""
    positions_by_source: dict[Hashable, dict[int, tuple[float, float]]] = defaultdict(dict)
    kind_by_source = {}
    for index, origin in enumerate(origins):
        if origin is not None:
            source = (origin.kind, origin.directory, origin.source)
            positions_by_source[source][index] = origin.position
            kind_by_source[source] = origin.kind
    sequences = []
    for source, kind in kind_by_source.items():
        position_by_index = positions_by_source[source]
        if len(set(position_by_index.values())) < 2:
            continue
        members = np.array(list(position_by_index))
        # Tiles are ordered along the axis on which their source has more of them.
        axes = np.array(list(position_by_index.values())).T
        short_axis, long_axis = sorted(axes, key=lambda axis: len(np.unique(axis)))
        _, first_indices, frame_indices = np.unique(
            long_axis, return_index=True, return_inverse=True
        )
        is_grid = np.ptp(short_axis) > 0
        if kind is SourceKind.TILED_IMAGE and not is_grid and 2 * len(members) > len(origins):
            kind = SourceKind.NUMBERED  # A name such as `ceramic_tile_14` is only a counter.
        is_numbered = kind is SourceKind.NUMBERED
        min_continuity = MIN_VIDEO_CONTINUITY
        if is_numbered:
            standard_error = 1 / math.sqrt(12 * len(first_indices))  # Of a mean of uniform ranks.
            significant_continuity = 0.5 + MIN_NUMBERED_Z_SCORE * standard_error
            min_continuity = max(MIN_NUMBERED_CONTINUITY, significant_continuity)
        needs_gap = bool(
            is_single_scene
            or is_grid
            or _compute_continuity(color_grids[members[first_indices]]) > min_continuity
        )
        if needs_gap or not is_numbered:
            sequences.append(
                _ImageSequence(
                    kind=kind, members=members, frame_indices=frame_indices, needs_gap=needs_gap
                )
            )
    return sequences


def _compute_continuity(color_grids: np.ndarray) -> float:
    """Return the continuity of ordered frames, or 0 if there are too few to measure it."""
    frame_count = len(color_grids)
    if frame_count < MIN_CONTINUITY_FRAME_COUNT:
        return 0.0
    values = standardize_grids(color_grids)

    def compute_distances(lag: int) -> np.ndarray:
        differences = values - np.roll(values, -lag, axis=0)
        return np.einsum("ij,ij->i", differences, differences)[:-1]

    # The lags wrap around, so in a short sequence they are scaled to its middle third.
    scale = min(1, frame_count / (3 * REFERENCE_LAGS.start))
    next_distances = compute_distances(1)
    is_nearer = [next_distances < compute_distances(round(scale * lag)) for lag in REFERENCE_LAGS]
    return float(np.mean(is_nearer))


def _cluster_stratum(
    sequences: Sequence[_ImageSequence], content_ids: np.ndarray, original_keys: Sequence[Hashable]
) -> tuple[np.ndarray, bool]:
    """Return consecutive cluster IDs, and whether links were ignored to avoid a single cluster."""
    image_count = len(content_ids)
    source_keys = np.arange(image_count)
    for sequence in sequences:
        source_keys[sequence.members] = sequence.members[0]
    content_keys = content_ids.tolist()
    whole_ids = cluster_by_keys([content_keys, original_keys, source_keys.tolist()])
    has_long_numbered_sequence = any(
        sequence.kind is SourceKind.NUMBERED
        and len(sequence.members) > MAX_NUMBERED_SEQUENCE_FRACTION * image_count
        for sequence in sequences
    )
    if not has_dominant_cluster(whole_ids) and not has_long_numbered_sequence:
        return whole_ids, False

    long_sequences = [
        sequence
        for sequence in sequences
        if len(sequence.members) > MAX_WHOLE_SEQUENCE_FRACTION * image_count
    ]
    block_keys, uncut_keys = _divide_into_blocks(long_sequences, source_keys, content_ids)
    cluster_ids = cluster_by_keys([uncut_keys, original_keys, block_keys])
    if not has_dominant_cluster(cluster_ids):
        return cluster_ids, False
    cluster_ids = cluster_by_keys([original_keys, block_keys])
    if has_dominant_cluster(cluster_ids):
        cluster_ids = cluster_by_keys([content_keys])
    return cluster_ids, True


def _divide_into_blocks(
    sequences: Sequence[_ImageSequence], source_keys: np.ndarray, content_ids: np.ndarray
) -> tuple[list[int], list[int]]:
    """Replace the source keys of `sequences` by block keys.

    Returns:
        The block keys, and `content_ids` with a unique key for each frame of a cluster that is cut.
    """
    image_count = len(source_keys)
    block_keys = source_keys.copy()
    next_key = image_count
    for sequence in sequences:
        block_length = sequence.compute_block_length(image_count)
        block_count = max(1, round(sequence.frame_count / block_length))
        block_indices = sequence.frame_indices * block_count // sequence.frame_count
        block_keys[sequence.members] = next_key + block_indices
        next_key += block_count

    # A cluster moves to the block of its median frame. Merging its blocks would chain them all.
    frames_by_cluster = defaultdict(list)
    for index in np.flatnonzero(block_keys >= image_count).tolist():
        frames_by_cluster[content_ids[index]].append(index)
    uncut_keys = content_ids.copy()
    max_uncut_size = max(MAX_UNCUT_CLUSTER_SIZE, MAX_UNCUT_CLUSTER_FRACTION * image_count)
    for indices in frames_by_cluster.values():
        if len(indices) > max_uncut_size:
            uncut_keys[indices] = -1 - np.array(indices)
        elif len(indices) > 1:
            block_keys[indices] = np.sort(block_keys[indices])[len(indices) // 2]
    return block_keys.tolist(), uncut_keys.tolist()
