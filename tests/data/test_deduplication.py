"""Near-duplicates stay within one split."""

import random
from collections import defaultdict

import numpy as np
import pytest
from PIL import ImageDraw

from optuna_probenas.pipeline.dataset_summary import describe_test_set_caveats
from tests.support.image_edits import blur_and_compress, flip_or_transpose, rotate_and_crop
from tests.support.images import generate_smooth_image, make_search_subset, make_splits, save_image


def assert_originals_stay_in_one_split(splits, original_by_path):
    split_names_by_original = defaultdict(set)
    for split_name in ("training", "validation", "test"):
        for sample in getattr(splits, split_name):
            split_names_by_original[original_by_path[sample.image.name]].add(split_name)
    assert set(map(len, split_names_by_original.values())) == {1}


@pytest.mark.parametrize("edit", [blur_and_compress, flip_or_transpose, rotate_and_crop])
@pytest.mark.parametrize("has_search", [False, True])
def test_edited_copies_with_random_names_stay_in_one_split(tmp_path, edit, has_search):
    rng = random.Random(0)
    original_by_path = {}
    for original, copy_index in np.ndindex(20, 6):
        apply_edit = edit if copy_index % 2 else rotate_and_crop
        image = apply_edit(generate_smooth_image(original), rng)
        path = f"{'ab'[original % 2]}/{rng.getrandbits(32)}-{original}.png"
        save_image(tmp_path, path, image)
        original_by_path[str(tmp_path / path)] = original
    searched_hashes = make_search_subset(tmp_path).resized_pixel_hashes if has_search else ()
    splits = make_splits(tmp_path, set(searched_hashes))
    assert_originals_stay_in_one_split(splits, original_by_path)
    assert splits.to_record().test_cluster_count == 4
    assert not any(sample.is_used_by_search for sample in splits.test)


@pytest.mark.parametrize(
    "template",
    [
        "p{original}_jpg.rf.{index:032x}.png",
        "clip{original}/{index}.png",
        "v{original}_frame{index:04}.png",
        "p{original}_aug{index}.png",
        "p{original} - Copy ({index}).png",
    ],
)
def test_related_names_cluster_dissimilar_images(tmp_path, template):
    original_by_path = {}
    for original, index in np.ndindex(12, 3):
        path = f"{'ab'[original % 2]}/{template.format(original=original, index=index)}"
        save_image(tmp_path, path, generate_smooth_image(3 * original + index))
        original_by_path[str(tmp_path / path)] = original
    assert_originals_stay_in_one_split(make_splits(tmp_path), original_by_path)


@pytest.mark.parametrize("template", ["cat ({}).png", "frame{}.png", "directory{0[0]}/{0}.png"])
def test_numbered_names_and_plain_directories_form_no_clusters(tmp_path, template):
    for seed in range(100, 140):
        name = template.format(str(seed)[::-1])
        save_image(tmp_path, f"{'ab'[seed % 2]}/{name}", generate_smooth_image(seed))
    splits = make_splits(tmp_path)
    samples = splits.training + splits.validation + splits.test
    assert len({sample.cluster_id for sample in samples}) == 40


def test_shared_background_forms_no_cluster():
    rng = np.random.default_rng(0)
    frames = []
    for seed in range(60):
        frame = generate_smooth_image(1000)
        foreground = generate_smooth_image(seed).crop((0, 0, 36, 36))
        frame.paste(foreground, tuple(rng.integers(10, 80, 2)))
        frames.append(np.clip(np.asarray(frame) + rng.normal(0, 3, (120, 160, 3)), 0, 255))
    splits = make_splits((np.stack(frames), np.arange(60) % 2))
    assert splits.to_record().test_cluster_count == 12
    assert not splits.single_cluster_labels


def test_single_cluster_class_is_split_and_reported():
    similar_images = [generate_smooth_image(1000) for _ in range(20)]
    for index, image in enumerate(similar_images):
        ImageDraw.Draw(image).point((8 * index, 9), "white")
    distinct_images = list(map(generate_smooth_image, range(20)))
    splits = make_splits((similar_images + distinct_images, ["empty"] * 20 + ["full"] * 20))
    assert len(splits.test) == 7  # A block of three frames, and four distinct images.
    assert "'empty' are near-duplicates" in describe_test_set_caveats(splits.to_record())[-1]


def test_user_split_is_kept_and_its_leaks_are_counted(tmp_path):
    for seed in range(20):
        name = f"{'ab'[seed % 2]}/{seed}.png"
        save_image(tmp_path, f"train/{name}", generate_smooth_image(seed))
        save_image(tmp_path, f"val/{name}", generate_smooth_image(100 + seed))
    for seed in range(15, 25):
        image = generate_smooth_image(seed).rotate(2)
        save_image(tmp_path, f"test/{'ab'[seed % 2]}/{seed}.jpg", image)
    (caveat,) = describe_test_set_caveats(make_splits(tmp_path).to_record())
    assert caveat.startswith("5 of the 10 test images have a near-duplicate")
