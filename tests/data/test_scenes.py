"""Views of one scene stay within one split, and the search for them takes bounded work."""

import functools

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.data.deduplication import scene_matching, scene_screening, scenes, similarity
from optuna_probenas.data.deduplication.filters import normalize_rows
from optuna_probenas.data.deduplication.local_features import count_inliers, extract_local_features
from optuna_probenas.data.deduplication.neighbor_search import NO_NEIGHBOR, search_neighbors
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.tasks.classification.task import Classification
from tests.support.images import make_splits, save_image

SCENE_SIDE = 160
VIEW_SIDE = 72


@functools.cache
def generate_scene(seed):
    """Generate a random texture, whose colors have the same distribution for every seed."""
    coarse = np.random.default_rng(seed).integers(0, 255, (32, 32, 3), np.uint8)
    return Image.fromarray(coarse).resize((SCENE_SIDE, SCENE_SIDE), Image.Resampling.BICUBIC)


def render_view(scene, rng):
    """Render the middle of `scene` from a random angle, distance and tilt."""
    corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) + rng.uniform(-0.08, 0.08, (4, 2))
    points = (corners @ [1, 1j]) * rng.uniform(32, 44) * np.exp(1j * rng.uniform(-np.pi, np.pi))
    points += SCENE_SIDE / 2 * (1 + 1j) + complex(*rng.uniform(-14, 14, 2))
    quad = np.column_stack([points.real, points.imag]).ravel().tolist()
    size = (VIEW_SIDE, VIEW_SIDE)
    return scene.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def generate_views(scene_count, view_count):
    """Return views of several scenes, and the scene of each."""
    rng = np.random.default_rng(0)
    scene_ids = np.arange(scene_count).repeat(view_count)
    return [render_view(generate_scene(scene_id), rng) for scene_id in scene_ids], scene_ids


def apply_scene_tints(views, scene_ids):
    """Convert each view to grayscale, and multiply it by a random color per scene."""
    tints = np.random.default_rng(0).uniform(0.3, 1, (max(scene_ids) + 1, 3))[scene_ids]
    return [
        Image.fromarray((np.asarray(view.convert("L"))[..., None] * tint).astype(np.uint8))
        for view, tint in zip(views, tints, strict=True)
    ]


def split_images(root, images, class_ids):
    """Split images with uninformative names, and return their cluster IDs and split indices."""
    names = [f"{number:x}z.png" for number in np.random.default_rng(0).permutation(len(images))]
    paths = [f"{class_id}/{name}" for class_id, name in zip(class_ids, names, strict=True)]
    for path, image in zip(paths, images, strict=True):
        save_image(root, path, image)
    splits = make_splits(root)
    result_by_path = {
        sample.image.name: (sample.cluster_id, split_index)
        for split_index, samples in enumerate([splits.training, splits.validation, splits.test])
        for sample in samples
    }
    return np.transpose([result_by_path[str(root / path)] for path in paths])


def count_distinct_rows(*columns):
    return len(set(zip(*columns, strict=True)))


@pytest.fixture
def extracted_images(monkeypatch):
    """The images whose local features were extracted."""
    images = []

    def record_extraction(pixels):
        images.append(pixels)
        return extract_local_features(pixels)

    monkeypatch.setattr(scene_matching, "extract_local_features", record_extraction)
    return images


def test_viewpoints_of_a_scene_stay_in_one_split(tmp_path):
    views, scene_ids = generate_views(12, 5)
    cluster_ids, split_indices = split_images(tmp_path, views, scene_ids % 2)
    assert count_distinct_rows(scene_ids, cluster_ids, split_indices) == 12
    assert set(split_indices) == {0, 1, 2}


def test_overlapping_tiles_stay_in_one_split(tmp_path):
    tiles = [
        generate_scene(scene_id).crop((40 * x, 40 * y, 40 * x + 80, 40 * y + 80))
        for scene_id, x, y in np.ndindex(8, 3, 2)
    ]
    scene_ids = np.arange(8).repeat(6)
    _, split_indices = split_images(tmp_path, tiles, scene_ids % 2)
    assert count_distinct_rows(scene_ids, split_indices) == 8


@pytest.mark.parametrize("scenes_per_class", [1, 2])
def test_class_with_few_scenes_is_in_every_split(tmp_path, scenes_per_class):
    views, scene_ids = generate_views(2 * scenes_per_class, 16 // scenes_per_class)
    cluster_ids, split_indices = split_images(tmp_path, views, scene_ids % 2)
    assert count_distinct_rows(scene_ids % 2, split_indices) == 6
    test_scene_ids = scene_ids[split_indices == 2]
    assert scenes_per_class == 1 or set(test_scene_ids).isdisjoint(scene_ids[split_indices != 2])
    assert len(set(cluster_ids)) <= 8


def test_unrelated_images_are_only_sampled(tmp_path, extracted_images):
    views, scene_ids = generate_views(160, 1)
    cluster_ids, _ = split_images(tmp_path, views, scene_ids % 2)
    assert len(set(cluster_ids)) == 160
    assert len(extracted_images) <= 130


def test_rarely_repeated_scenes_stay_in_one_split(tmp_path):
    rng = np.random.default_rng(0)
    scene_ids = np.append(np.arange(3).repeat(5), np.arange(3, 93))
    views = [render_view(generate_scene(scene_id), rng) for scene_id in scene_ids]
    images = apply_scene_tints(views, scene_ids)
    cluster_ids, split_indices = split_images(tmp_path, images, scene_ids % 3)
    assert count_distinct_rows(scene_ids, cluster_ids, split_indices) == len(set(cluster_ids)) == 93


def test_scenes_of_one_class_are_found_without_matching_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(scene_screening, "DATASET_SAMPLE_SIZE", 0)
    views, scene_ids = generate_views(8, 4)
    class_ids = np.where(scene_ids < 4, 0, 1 + np.arange(32) % 4)
    cluster_ids, _ = split_images(tmp_path, apply_scene_tints(views, scene_ids), class_ids)
    assert count_distinct_rows(scene_ids[:16], cluster_ids[:16]) == len(set(cluster_ids[:16])) == 4


def test_color_links_the_views_that_local_features_miss(tmp_path):
    views, scene_ids = generate_views(8, 9)
    rng = np.random.default_rng(0)
    for index in np.flatnonzero(np.arange(72) % 9 > 2):
        # Shuffled strips keep the colors, and destroy the local features.
        strips = np.asarray(views[index]).reshape(8, 9, 8, 9, 3)
        pixels = rng.permutation(rng.permutation(strips, axis=0), axis=2)
        views[index] = Image.fromarray(pixels.reshape(VIEW_SIDE, VIEW_SIDE, 3))
    _, split_indices = split_images(tmp_path, apply_scene_tints(views, scene_ids), scene_ids % 2)
    assert count_distinct_rows(scene_ids, split_indices) == 8


def test_class_with_two_scenes_has_no_validation_images(tmp_path):
    views, scene_ids = generate_views(8, 5)
    _, split_indices = split_images(tmp_path, views, scene_ids % 3)
    assert count_distinct_rows(scene_ids, split_indices) == 8
    assert set(split_indices[scene_ids % 3 == 2]) == {0, 2}


def test_large_dataset_is_linked_by_color(tmp_path, monkeypatch, extracted_images):
    monkeypatch.setattr(scenes, "MAX_MATCHED_IMAGE_COUNT", 10)
    monkeypatch.setattr(scenes, "CALIBRATION_PAIR_COUNT", 24)
    views, scene_ids = generate_views(12, 6)
    _, split_indices = split_images(tmp_path, apply_scene_tints(views, scene_ids), scene_ids % 2)
    assert count_distinct_rows(scene_ids, split_indices) == 12
    assert len(extracted_images) <= 60


def test_provided_splits_are_not_compared_and_progress_is_reported(tmp_path):
    scene = generate_scene(0)
    views, scene_ids = generate_views(8, 4)
    for index, (view, scene_id) in enumerate(zip(views, scene_ids, strict=True)):
        save_image(tmp_path, f"train/{scene_id % 2}/{index}.png", view)
    for index in range(8):
        view = scene.rotate(20 + 7 * index).resize((2 * VIEW_SIDE, 2 * VIEW_SIDE))
        save_image(tmp_path, f"test/{index // 6}/{index}.png", view)
    events = []
    splits = Classification().split_dataset(
        open_dataset(tmp_path), seed=0, used_hashes=UsedImageHashes(), progress=events.append
    )
    assert splits.to_record().leaked_test_count == 0
    assert "Matching scenes" in {event.stage for event in events if event.is_finished}


def test_fixed_background_and_blank_images_have_no_inliers():
    background = np.asarray(generate_scene(0))
    occluded = background.copy()
    occluded[:40, :40] = 0
    first, second, shifted, blank, tiny = map(
        extract_local_features,
        (background, occluded, background[9:], 0 * background, background[:1, :1]),
    )
    assert count_inliers(first, shifted) > 100
    assert count_inliers(first, second) < scene_matching.MIN_INLIER_COUNT
    assert count_inliers(first, blank) == count_inliers(tiny, first) == 0


def test_indexed_search_finds_permuted_copies():
    rng = np.random.default_rng(0)
    originals = rng.normal(size=(1500, 32))
    copies = originals[:, ::-1] + 0.1 * rng.normal(size=(1500, 32))
    permutations = np.stack([np.arange(32), np.arange(32)[::-1]])
    vectors = normalize_rows(np.concatenate([originals, copies]))
    neighbors = search_neighbors(vectors, 1, permutations=permutations)[:, 0]
    assert np.mean(neighbors == np.roll(np.arange(3000), 1500)) > 0.99


def test_search_pads_missing_neighbors_and_accepts_equal_vectors():
    assert search_neighbors(np.eye(2, dtype=np.float32), 2).tolist() == [
        [1, NO_NEIGHBOR],
        [0, NO_NEIGHBOR],
    ]
    assert search_neighbors(np.zeros((2000, 4), np.float32), 1).min() >= 0


def test_large_dataset_aligns_a_bounded_number_of_pairs(monkeypatch):
    monkeypatch.setattr(similarity, "MAX_EXHAUSTIVE_IMAGE_COUNT", 100)
    monkeypatch.setattr(similarity, "PAIR_BATCH_SIZE", 256)
    monkeypatch.setattr(similarity, "MAX_ALIGNED_PAIR_COUNT", 256)
    pair_counts = []
    compute_aligned_similarity = similarity.compute_aligned_similarity

    def record_alignment(first, second):
        pair_counts.append(len(first))
        return compute_aligned_similarity(first, second)

    monkeypatch.setattr(similarity, "compute_aligned_similarity", record_alignment)
    coarse = np.random.default_rng(0).integers(0, 255, (1500, 12, 12), np.uint8)
    originals = np.array(
        [Image.fromarray(grid).resize((48, 48), Image.Resampling.BILINEAR) for grid in coarse]
    )
    copies = np.roll(np.rot90(originals[:100], axes=(1, 2)), 1, axis=1)
    cluster_ids = similarity.cluster_by_similarity(
        np.concatenate([originals, copies]), np.zeros(1600, int)
    )
    assert (cluster_ids[:100] == cluster_ids[-100:]).all()
    assert len(set(cluster_ids)) == 1500
    assert sum(pair_counts) < 800
