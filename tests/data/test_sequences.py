"""Video frames and tiles stay within one split, or in blocks with a gap between the splits."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.data import inspection
from optuna_probenas.data.deduplication.file_names import (
    SourceKind,
    get_original_keys,
    parse_origins,
)
from optuna_probenas.data.image_refs import hash_pixels
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.pipeline.dataset_summary import describe_test_set_caveats
from optuna_probenas.runtime.images import read_image
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.dense.bootstrap import bootstrap_metric, compute_confidence_interval
from optuna_probenas.tasks.detection.task import Detection
from tests.support.images import make_search_subset, make_splits, save_image

ROBOFLOW_SUFFIX = "_jpg.rf." + "0a" * 16


def generate_frames(frame_count, *, seed, is_continuous=True):
    """Generate frames with unrelated detail. If continuous, their coarse colors change slowly."""
    rng = np.random.default_rng(seed)
    colors = rng.normal(size=(2, 2, 3))
    for _ in range(frame_count):
        colors = 0.9 * colors * is_continuous + 0.44 * rng.normal(size=colors.shape)
        coarse = Image.fromarray((128 + 45 * colors).clip(0, 255).astype(np.uint8))
        pixels = np.asarray(coarse.resize((48, 48), Image.Resampling.BILINEAR))
        yield Image.fromarray((pixels + rng.normal(0, 20, (48, 48, 1))).clip(0, 255).astype("u1"))


def write_frames(root, names, *, is_continuous=True):
    """Write one frame per name into each of two classes, and return the index of each path."""
    index_by_path = {}
    for seed, label in enumerate("ab"):
        frames = generate_frames(len(names), seed=seed, is_continuous=is_continuous)
        for index, (name, frame) in enumerate(zip(names, frames, strict=True)):
            save_image(root, f"{label}/{name}.png", frame)
            index_by_path[str(root / label / f"{name}.png")] = 1000 * seed + index
    return index_by_path


def get_split_indices(splits, index_by_path):
    return [
        np.array([index_by_path[sample.image.name] for sample in samples])
        for samples in (splits.training, splits.validation, splits.test)
    ]


def compute_min_distance(first_indices, second_indices):
    return np.abs(first_indices[:, None] - second_indices).min()


def parse_stems(stems):
    return parse_origins(get_original_keys([f"images/{stem}.jpg" for stem in stems]))


@pytest.mark.parametrize(
    "template",
    [
        "{source}_frame{index:04}",
        "{source}_mp4-{index}" + ROBOFLOW_SUFFIX,
        "{source}_mp4-{index}" + 2 * ROBOFLOW_SUFFIX,
        "aug_{source}_frame_{index}_flip" + ROBOFLOW_SUFFIX,
        "{source}.mp4#t={index}.5",
        "a{index:07}-{source}_frame{index}",
        "{source}_clip3_{index}",
        "{source}_x{x}_y{y}",
        "{source}_r{x}_c{y}_aug1" + ROBOFLOW_SUFFIX,
        "{source} [x={x},y={y},w=128,h=128]",
        "{source}__1024__{x}___{y}",
        "{source}_tile_{index}",
        "{source}_{x}_{y}",
        "{source}_{x}_{y}_{x1}_{y1}",
        "{source}_{row}_{column}",
    ],
)
def test_naming_schemes_reveal_the_source(template):
    stems = [
        template.format(
            source=source,
            index=3 * row + column,
            row=row,
            column=column,
            x=64 * column,
            y=64 * row,
            x1=64 * column + 128,
            y1=64 * row + 128,
        )
        for source in ("north", "south", "site_7")
        for row, column in np.ndindex(2, 3)
    ]
    origins = parse_stems(stems)
    assert SourceKind.NUMBERED not in {origin.kind for origin in origins}
    sources = [origin.source for origin in origins]
    assert [sources.index(source) for source in sources] == [0] * 6 + [6] * 6 + [12] * 6
    assert len({origin.position for origin in origins}) == 6


@pytest.mark.parametrize(
    "template",
    ["IMG_{:04}", "Forest_{}", "frame{}", "IMG_20240101_1200{:02}", "2007_{:06}", "r_{}_100"],
)
def test_counters_reveal_no_source(template):
    origins = parse_stems([template.format(index) for index in range(30)])
    assert {origin.kind for origin in origins} == {SourceKind.NUMBERED}


def test_ambiguous_edit_words_require_the_original():
    keys = get_original_keys(["a.jpg", "a_noise_2.jpg", "road_noise_1.jpg", "road_noise_2.jpg"])
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


@pytest.mark.parametrize("template", ["line_frame{}", "0016E5_{:04}0"])
def test_long_video_is_split_into_blocks_with_gaps(tmp_path, template):
    index_by_path = write_frames(tmp_path, [template.format(index) for index in range(80)])
    splits = make_splits(tmp_path)
    training, validation, test = get_split_indices(splits, index_by_path)
    assert compute_min_distance(training, test) > 1
    assert compute_min_distance(training, validation) > 1
    assert compute_min_distance(validation, test) > 1
    assert splits.gap_count == 160 - len(training) - len(validation) - len(test) <= 12
    holdout_start = len(training) - splits.holdout_count
    rung_training = training[: holdout_start - splits.holdout_gap_count]
    assert compute_min_distance(rung_training, training[holdout_start:]) > 1
    scenes, shared_videos = describe_test_set_caveats(splits.to_record())
    assert scenes.startswith("The 32 test images show 4 scenes.")
    assert shared_videos.startswith("32 of the 32 test images are from other parts of the videos")
    assert len(set(make_search_subset(tmp_path).cluster_ids)) < 30


@pytest.mark.parametrize("template", ["IMG_{:04}", "ceramic_tile_{}"])
def test_numbered_unrelated_images_are_independent(tmp_path, template):
    write_frames(tmp_path, [template.format(index) for index in range(30)], is_continuous=False)
    splits = make_splits(tmp_path)
    assert splits.gap_count == 0
    assert splits.to_record().test_cluster_count == len(splits.test) == 12


def test_augmented_frames_of_one_video_stay_with_their_frame(tmp_path):
    names = [f"line_mp4-{index // 3}_jpg.rf.{index:032x}" for index in range(45)]
    index_by_path = write_frames(tmp_path, names, is_continuous=False)
    split_indices = get_split_indices(make_splits(tmp_path), index_by_path)
    frames = [{(index // 1000, index % 1000 // 3) for index in split} for split in split_indices]
    assert sum(map(len, split_indices)) == 90
    assert sum(map(len, frames)) == 30


def test_class_with_two_videos_is_tested_on_a_whole_one(tmp_path):
    names = [f"{'xy'[index // 30]}_frame{index}" for index in range(60)]
    index_by_path = write_frames(tmp_path, names)
    splits = make_splits(tmp_path)
    training, validation, test = get_split_indices(splits, index_by_path)
    assert len(test) == 60
    assert compute_min_distance(training, validation) > 1
    summary = splits.to_record()
    assert summary.leaked_test_count == summary.shared_sequence_test_count == 0
    assert summary.leaked_validation_count == len(validation)


def test_tiles_of_one_image_are_split_into_strips_with_gaps(tmp_path):
    names = [f"field_{64 * (index // 2)}_{64 * (index % 2)}" for index in range(40)]
    index_by_path = write_frames(tmp_path, names, is_continuous=False)
    training, validation, test = get_split_indices(make_splits(tmp_path), index_by_path)
    assert compute_min_distance(training // 2, np.append(validation, test) // 2) > 1


def test_search_subset_has_a_gap_between_the_blocks_of_a_video(tmp_path):
    index_by_path = write_frames(tmp_path, [f"line_frame{index}" for index in range(40)])
    index_by_hash = {
        hash_pixels(read_image(path, 48)): index for path, index in index_by_path.items()
    }
    subset = make_search_subset(tmp_path)
    indices = np.array([index_by_hash[image_hash] for image_hash, _ in subset.members])
    cluster_ids = np.array(subset.cluster_ids)
    assert len(indices) >= 40
    for cluster_id in set(cluster_ids):
        is_member = cluster_ids == cluster_id
        assert compute_min_distance(indices[is_member], indices[~is_member]) > 1


@pytest.mark.parametrize("template", ["slide{source}_{x}_{y}", "slide{source}_frame{tile}"])
def test_images_of_one_source_stay_together_across_classes(tmp_path, template):
    for index, frame in enumerate(generate_frames(60, seed=0, is_continuous=False)):
        source, tile = divmod(index, 6)
        name = template.format(source=source, tile=tile, x=64 * (tile // 2), y=64 * (tile % 2))
        save_image(tmp_path, f"{'ab'[tile > source % 4]}/{name}.png", frame)
    splits = make_splits(tmp_path)
    sources = [
        {Path(sample.image.name).name.split("_")[0] for sample in samples}
        for samples in (splits.training, splits.validation, splits.test)
    ]
    assert list(map(len, sources)) == [7, 1, 2]


def test_copies_of_one_image_are_reported_as_one_scene(tmp_path):
    write_frames(tmp_path, [f"part_aug{index}" for index in range(10)], is_continuous=False)
    assert list(make_splits(tmp_path).single_cluster_labels) == ["a", "b"]


def test_video_that_the_previous_model_was_trained_on_is_not_tested(tmp_path):
    names = [f"v{index // 4}_frame{index}" for index in range(20)]
    write_frames(tmp_path, names, is_continuous=False)
    first = make_splits(tmp_path)
    trained = {sample.image_hash for sample in first.test if sample.position.frame_index == 0}
    other_samples = first.training + first.validation
    searched = {sample.image_hash for sample in other_samples if sample.position.frame_index == 0}
    used_hashes = UsedImageHashes(searched=searched | trained, trained=trained)
    second = Classification().split_dataset(open_dataset(tmp_path), seed=0, used_hashes=used_hashes)
    assert {sample.cluster_id for sample in second.test}.isdisjoint(
        sample.cluster_id for sample in first.test
    )


def test_duplicates_with_different_boxes_are_reported(tmp_path, caplog):
    (tmp_path / "labels").mkdir()
    for index, frame in enumerate(generate_frames(8, seed=0, is_continuous=False)):
        save_image(tmp_path, f"images/{index}.png", frame)
        (tmp_path / f"labels/{index}.txt").write_text("0 0.5 0.5 0.4 0.4")
    for name, label in (("same", "0 0.5 0.5 0.4 0.4"), ("other", "0 0.3 0.3 0.4 0.4")):
        shutil.copy(tmp_path / "images/0.png", tmp_path / f"images/{name}.png")
        (tmp_path / f"labels/{name}.txt").write_text(label)
    Detection(1).split_dataset(open_dataset(tmp_path), seed=0, used_hashes=UsedImageHashes())
    assert "The boxes or masks of 1 of these duplicates differ" in caplog.text
    assert "other.png" in caplog.text


@pytest.mark.parametrize("scene_count", [1, 3])
def test_bootstrap_interval_covers_the_mean_of_few_scenes(scene_count):
    rng = np.random.default_rng(0)
    cluster_ids = np.arange(scene_count).repeat(10)
    covered_count = 0
    for _ in range(100):
        scores = rng.normal(0.6, 0.1, scene_count)[cluster_ids]
        resampled = bootstrap_metric(scores.dot, cluster_ids) / len(scores)
        lower, upper = compute_confidence_interval(scores.mean(), resampled, cluster_ids)
        covered_count += lower <= 0.6 <= upper
    assert covered_count >= 87


def test_worker_processes_give_the_same_splits(tmp_path, monkeypatch, caplog):
    write_frames(tmp_path, [str(index) for index in range(10)], is_continuous=False)
    (tmp_path / "a/corrupt.png").write_text("not an image")
    expected_digest = make_splits(tmp_path).compute_digest()
    caplog.clear()
    monkeypatch.setattr(inspection, "MIN_PROCESS_POOL_IMAGE_COUNT", 1)
    monkeypatch.setattr(inspection, "get_worker_count", lambda: 2)
    assert make_splits(tmp_path).compute_digest() == expected_digest
    assert caplog.text.count("Skipped the unreadable image") == 1


def test_inspection_does_not_import_pytorch(tmp_path):
    write_frames(tmp_path, list("uvwxyz"), is_continuous=False)
    code = (
        "import sys, optuna_probenas as pn; pn.inspect(sys.argv[1]);"
        " sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
