"""Approximate nearest-neighbor search by inner product, with an inverted file index.

The vectors are divided into cells by spherical k-means, and each is compared only with the members
of its nearest cells (Sivic and Zisserman, 2003).
"""

import math

import numpy as np

from optuna_probenas.data.concurrency import map_chunks, map_in_threads
from optuna_probenas.data.deduplication.filters import normalize_rows
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

# Up to this many vectors form a single cell, so the search among them is exact.
MAX_EXACT_VECTOR_COUNT = 1024
PROBE_COUNT = 10
KMEANS_ITERATION_COUNT = 3
KMEANS_SAMPLES_PER_CELL = 12
# A cell with more than this multiple of the mean size, such as that of blank images, is subsampled.
MAX_RELATIVE_CELL_SIZE = 4
QUERY_CHUNK_SIZE = 512
NO_NEIGHBOR = -1


def search_neighbors(
    vectors: np.ndarray,
    neighbor_count: int,
    *,
    permutations: np.ndarray | None = None,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Find the other vectors with the largest inner product with each vector.

    The result depends only on the vectors and their order. The work grows as N^1.5.

    Args:
        vectors: Unit vectors of shape (N, D).
        neighbor_count: The number of neighbors per vector.
        permutations: A group of P permutations of the dimensions, with shape (P, D). Two vectors
            are compared under the best of them. None compares them as they are.
        progress: Receives one step per cell.

    Returns:
        Indices of shape (N, neighbor_count), nearest first and padded with `NO_NEIGHBOR`.
    """
    if permutations is None:
        permutations = np.arange(vectors.shape[1])[None]
    centroids = _train_centroids(vectors, permutations)
    cells, orientations = _find_nearest_cells(vectors, centroids, permutations, PROBE_COUNT)
    max_cell_size = MAX_RELATIVE_CELL_SIZE * len(vectors) // len(centroids)
    probe_count = cells.shape[1]
    # A vector also finds itself, which is removed at the end.
    scores = np.full((cells.size, neighbor_count + 1), -np.inf, np.float32)
    neighbors = np.full(scores.shape, NO_NEIGHBOR, np.int32)
    members_by_cell = _group_indices(cells[:, 0], len(centroids))
    probes_by_cell = _group_indices(cells.ravel(), len(centroids))

    def search_cell(cell: int) -> None:
        members = members_by_cell[cell]
        members = members[:: 1 + len(members) // max_cell_size]
        keys = _permute_rows(vectors[members], permutations, orientations[members, 0])
        count = min(neighbor_count + 1, len(members))
        cell_probes = probes_by_cell[cell]
        for probes in np.array_split(cell_probes, 1 + len(cell_probes) // QUERY_CHUNK_SIZE):
            rows = probes // probe_count
            queries = _permute_rows(vectors[rows], permutations, orientations.ravel()[probes])
            scores[probes, :count], columns = select_largest(queries @ keys.T, count)
            neighbors[probes, :count] = members[columns]

    used_cells = np.unique(cells[:, 0]).tolist()
    results = map_in_threads(search_cell, used_cells)
    stage = "Finding similar images"
    list(track_progress(results, progress, stage=stage, total=len(used_cells), unit="cell"))
    candidates = neighbors.reshape(len(vectors), -1)
    candidate_scores = scores.reshape(candidates.shape)
    candidate_scores[candidates == np.arange(len(vectors))[:, None]] = -np.inf
    best_scores, columns = select_largest(candidate_scores, neighbor_count)
    result = np.take_along_axis(candidates, columns, 1).astype(int)
    return np.where(np.isinf(best_scores), NO_NEIGHBOR, result)


def select_largest(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest values of each row, in descending order, and their columns.

    Selected entries of `scores` are overwritten. For a small `count`, the vectorized `argmax` is
    faster than `argpartition`, and it resolves ties equally on every processor.
    """
    rows = np.arange(len(scores))
    values = np.empty((len(scores), count), scores.dtype)
    columns = np.empty(values.shape, int)
    for rank in range(count):
        best_columns = scores.argmax(1)
        columns[:, rank] = best_columns
        values[:, rank] = scores[rows, best_columns]
        scores[rows, best_columns] = -np.inf
    return values, columns


def _train_centroids(vectors: np.ndarray, permutations: np.ndarray) -> np.ndarray:
    """Run spherical k-means on a seeded sample, each under its best permutation."""
    if len(vectors) <= MAX_EXACT_VECTOR_COUNT:
        return vectors[:1]
    cell_count = 2 * math.isqrt(len(vectors))
    indices = np.random.default_rng(0).permutation(len(vectors))
    sample = vectors[indices[: KMEANS_SAMPLES_PER_CELL * cell_count]]
    centroids = sample[:cell_count]
    for _ in range(KMEANS_ITERATION_COUNT):
        cells, orientations = _find_nearest_cells(sample, centroids, permutations, 1)
        sums = np.zeros_like(centroids)
        np.add.at(sums, cells[:, 0], _permute_rows(sample, permutations, orientations[:, 0]))
        centroids = normalize_rows(sums)
    return centroids


def _find_nearest_cells(
    vectors: np.ndarray, centroids: np.ndarray, permutations: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` best pairs of a cell and a permutation index for each vector."""
    # Permuting a vector is equivalent to permuting the centroids inversely, which is cheaper.
    permuted_centroids = np.concatenate([centroids[:, row] for row in permutations.argsort(1)])
    count = min(count, len(permuted_centroids))

    def search_chunk(chunk: slice) -> np.ndarray:
        scores = (vectors[chunk] @ permuted_centroids.T).reshape(
            -1, len(permutations), len(centroids)
        )
        # The best pairs are in the cells with the best maximum over the permutations.
        _, cells = select_largest(scores.max(1), min(count, len(centroids)))
        rows = np.arange(len(cells))[:, None]
        _, columns = select_largest(scores[rows, :, cells].reshape(len(cells), -1), count)
        cell_ranks, orientations = np.divmod(columns, len(permutations))
        return np.stack([cells[rows, cell_ranks], orientations])

    cells, orientations = np.hstack(map_chunks(search_chunk, len(vectors), QUERY_CHUNK_SIZE))
    return cells, orientations


def _permute_rows(
    vectors: np.ndarray, permutations: np.ndarray, orientations: np.ndarray
) -> np.ndarray:
    """Apply `permutations[orientations[i]]` to row i of `vectors`."""
    if len(permutations) == 1:
        return vectors
    indices = permutations[orientations]
    indices += vectors.shape[1] * np.arange(len(vectors))[:, None]
    return vectors.take(indices)


def _group_indices(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    """Return, for each cell, the indices at which it occurs in `cells`."""
    ends = np.bincount(cells, minlength=cell_count).cumsum()
    return np.split(cells.argsort(kind="stable"), ends[:-1])
