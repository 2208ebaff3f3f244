"""Heuristics that infer the purpose of a directory or a file from its name."""

import os
import re
import unicodedata

TRAIN = "train"
UNLABELED_DIRECTORY_NAMES = ("unlabelled", "unlabeled")
# Directories and files with these words hold images without objects.
NEGATIVE_WORDS = {"background", "backgrounds", "negative", "negatives", "empty"}
SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation", "holdout"), "test"),
}
CLIP_WORDS = {
    "clip",
    "video",
    "vid",
    "seq",
    "sequence",
    "burst",
    "take",
    "shot",
    "scene",
    "session",
}
BATCH_WORDS = CLIP_WORDS | {"batch", "part", "day", "cam", "camera", "run", "subject", "patient"}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photos", "rgb", "frames"}
ANNOTATION_WORDS = {
    "mask",
    "masks",
    "label",
    "labels",
    "annotation",
    "annotations",
    "gt",
    "truth",
    "trimaps",
    "segmentation",
    "segmentations",
    "seg",
    "ann",
    "anno",
    "groundtruth",
}
PREVIEW_WORDS = {
    "vis",
    "viz",
    "visualization",
    "visualizations",
    "visualisation",
    "visualisations",
    "visualized",
    "preview",
    "previews",
    "overlay",
    "overlays",
    "thumbnails",
    "thumbs",
}
# With more directories than this, names such as "images" and "masks" are taken as classes.
MAX_ANNOTATED_LAYOUT_DIRECTORY_COUNT = 4

_YEAR = re.compile(r"(?:19|20)\d\d")


def get_label(path: str) -> str:
    """Return the last component of a path as a class label.

    macOS stores accents decomposed, Linux allows names that are not valid text, and surrounding
    spaces are invisible, so all three are normalized.
    """
    text = os.fsencode(os.path.basename(path)).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).strip() or text


def split_words(name: str) -> list[str]:
    """Split a name into lowercase ASCII words, also at camel-case boundaries."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def infer_split(name: str) -> str | None:
    """Return the split that a name such as `Training` or `seg_test` implies, if exactly one."""
    splits = {SPLIT_BY_WORD[word] for word in split_words(name) if word in SPLIT_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def infer_image_split(image: str, root: str) -> str:
    """Infer the split of an image from the first directory below `root`."""
    first_component, *other_components = image[len(root) :].lstrip(os.sep).split(os.sep)
    if not other_components:
        return TRAIN
    return infer_split(first_component) or TRAIN


def is_split_name(name: str) -> bool:
    """Return whether a name consists of nothing but the word for a split."""
    return name.lower() in SPLIT_BY_WORD


def is_clip_name(name: str) -> bool:
    """Return whether a name such as `video_03` denotes one video clip."""
    return _is_numbered(name, CLIP_WORDS)


def is_batch_name(name: str) -> bool:
    """Return whether a name such as `batch2` or `2024-05` denotes an origin rather than a class."""
    return _is_numbered(name, BATCH_WORDS) or bool(_YEAR.match(name))


def is_annotation_word(word: str) -> bool:
    """Return whether a word such as `masks` or CamVid's `trainannot` denotes annotations."""
    return word in ANNOTATION_WORDS or word.endswith("annot")


def is_file_kind_word(word: str) -> bool:
    """Return whether a word only says that a directory holds images or annotations."""
    return word in IMAGE_WORDS or is_annotation_word(word)


def is_preview_name(name: str) -> bool:
    """Return whether a name such as `AnnotationsVisualization` denotes renderings of images."""
    return not PREVIEW_WORDS.isdisjoint(split_words(name))


def find_annotated_layout(names: list[str]) -> tuple[str, str] | None:
    """Return the image and annotation directories, if `names` look like an annotated dataset."""
    if len(names) > MAX_ANNOTATED_LAYOUT_DIRECTORY_COUNT:
        return None
    image_names = [name for name in names if IMAGE_WORDS.intersection(split_words(name))]
    annotation_names = [
        name
        for name in names
        if ANNOTATION_WORDS.intersection(split_words(name)) and name not in image_names
    ]
    if len(image_names) == 1 and annotation_names:
        return image_names[0], annotation_names[0]
    return None


def check_label_case(labels: list[str]) -> str | None:
    """Return an error message if two labels differ only in case, unless they are single letters."""
    first_by_key: dict[str, str] = {}
    for label in labels:
        if len(label) > 1:
            first_label = first_by_key.setdefault(label.casefold(), label)
            if first_label != label:
                return (
                    f"The classes {first_label!r} and {label!r} differ only in case. Merge them, or"
                    " give them distinct names."
                )
    return None


def _is_numbered(name: str, words: set[str]) -> bool:
    return bool(words.intersection(split_words(name)) and re.search(r"\d", name))
