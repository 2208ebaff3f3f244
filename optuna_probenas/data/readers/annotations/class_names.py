"""Reads the names of numbered classes from YAML files and class lists."""

import os
import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace

from optuna_probenas.data.readers.annotations.dataset_config import (
    is_dataset_config_name,
    is_yaml,
    read_dataset_config,
)
from optuna_probenas.data.readers.annotations.raw import normalize_label
from optuna_probenas.data.readers.tables.class_table import read_class_table
from optuna_probenas.data.readers.text import (
    MIB,
    read_text,
    read_text_prefix,
    validate_encoding,
)
from optuna_probenas.data.targets import IGNORE_INDEX
from optuna_probenas.exceptions import ProbeNASError

MAX_CLASS_LIST_BYTES = 16 * MIB
# A few larger values that lie far apart are gray levels rather than class IDs.
MAX_SPARSE_CLASS_ID = 20

_CLASS_LIST_STEM = (
    r"classes|labels|names|labels_class_dict|(class|label)_?(names|list|dict|map|labels|colou?rs)"
)
# Windows hides suffixes, so Notepad often saves classes.txt.txt.
_CLASS_LIST_NAME = re.compile(rf"_?({_CLASS_LIST_STEM})\.(txt(\.txt)?|csv)|.*\.(names|labels)")
_SEPARATOR = r"\s*[\s,;:]\s*"
_COLOR = rf"(?P<color>\d+{_SEPARATOR}\d+{_SEPARATOR}\d+)"
_LINES_WITH_COLOR = (
    re.compile(rf"(?P<name>.+?){_SEPARATOR}{_COLOR}(:.*)?"),
    re.compile(rf"{_COLOR}{_SEPARATOR}(?P<name>.+)"),
)
_LINE_WITH_ID = re.compile(rf"(?P<id>\d+){_SEPARATOR}(?P<name>.+)")

type Color = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ClassNames:
    """What a dataset states about its classes.

    Attributes:
        path: The file that states it.
        name_by_id: The name of each class.
        id_by_color: The class of each RGB color in the masks, if the file has colors.
        class_count: The number of classes, which may be known without any name.
        is_empty: Whether the file is meant to list the classes, but its list is empty.
    """

    path: str = ""
    name_by_id: dict[int, str] = field(default_factory=dict)
    id_by_color: dict[Color, int] = field(default_factory=dict)
    class_count: int | None = None
    is_empty: bool = False


def read_class_names(files: Iterable[str]) -> ClassNames:
    """Read the class names of masks, from the topmost of `files` that have any.

    Raises:
        ProbeNASError: If a file is invalid, or two give one class different names.
    """
    all_names = [read_class_name_file(path) for path in files if is_class_name_file(path)]
    named = [names for names in all_names if names.name_by_id]
    min_depth = min((names.path.count(os.sep) for names in named), default=0)
    topmost = [names for names in named if names.path.count(os.sep) == min_depth]
    return merge_class_names(topmost or all_names)


def read_class_name_file(path: str, used_ids: Set[int] | None = None) -> ClassNames:
    """Read one file for which `is_class_name_file` is true.

    Args:
        path: The file.
        used_ids: The class IDs in the annotations. They decide whether a number at the start of a
            line is an ID, and whether an empty line takes an ID. None is for masks.

    Raises:
        ProbeNASError: If the file is invalid or ambiguous.
    """
    if (is_dataset_config_name(path) or not is_yaml(path)) and not read_text_prefix(path).strip():
        return ClassNames(path=path, is_empty=True)
    if path.lower().endswith(".csv"):
        return _read_table_names(path, used_ids)
    return _read_yaml_names(path) if is_yaml(path) else _read_class_list(path, used_ids)


def merge_class_names(
    all_names: Sequence[ClassNames], used_ids: Set[int] | None = None
) -> ClassNames:
    """Combine files that describe the same annotations.

    Raises:
        ProbeNASError: If a name is invalid, if two files give one class different names, or if the
            only class list is empty. If `used_ids` is set, only those classes are checked.
    """
    source_by_id: dict[int, ClassNames] = {}
    for names in all_names:
        for class_id, name in names.name_by_id.items():
            source = source_by_id.setdefault(class_id, names)
            first_name = source.name_by_id[class_id]
            if used_ids is not None and class_id not in used_ids:
                continue
            validate_encoding(name, repr(names.path))
            if not name.strip():
                raise ProbeNASError(f"Class {class_id} in {names.path!r} has an empty name.")
            if normalize_label(first_name) != normalize_label(name):
                raise ProbeNASError(
                    f"Class {class_id} is {first_name!r} in {source.path!r}, but {name!r} in"
                    f" {names.path!r}. Remove or correct one of the files."
                )
    empty_paths = [names.path for names in all_names if names.is_empty]
    if empty_paths and not source_by_id:
        raise ProbeNASError(
            f"The class list {empty_paths[0]!r} is empty. Add the class names, or delete the file"
            " to use the class IDs as names."
        )
    longest_list = max(
        all_names,
        key=lambda names: (len(names.name_by_id), len(names.id_by_color), names.class_count or 0),
        default=ClassNames(),
    )
    name_by_id = {index: source.name_by_id[index] for index, source in source_by_id.items()}
    return replace(longest_list, name_by_id=name_by_id)


def is_class_name_file(path: str) -> bool:
    """Return whether a file may contain class names, judging by its name."""
    return is_yaml(path) or bool(_CLASS_LIST_NAME.fullmatch(os.path.basename(path).lower()))


def _read_yaml_names(path: str) -> ClassNames:
    """Read the `names` and `nc` keys of an Ultralytics dataset file."""
    content = read_dataset_config(path)
    names = content.get("names")
    if not isinstance(names, dict):
        names = dict(enumerate(names)) if isinstance(names, list) else {}
    name_by_id = {int(key): name for key, name in names.items() if str(key).isdecimal()}
    for class_id, name in name_by_id.items():
        if not isinstance(name, str):
            raise ProbeNASError(f"The name of class {class_id} in {path!r} is not a string.")
    class_count = str(content.get("nc"))
    return ClassNames(
        path=path,
        name_by_id=name_by_id,
        class_count=int(class_count) if class_count.isdecimal() else None,
        is_empty=content.get("names") in ("", [], {}),
    )


def _read_table_names(path: str, used_ids: Set[int] | None) -> ClassNames:
    """Read a CSV file. Without a column of IDs, the classes are numbered by row."""
    record_by_id = {
        index if record.class_id is None else record.class_id: record
        for index, record in enumerate(read_class_table(path))
    }
    name_by_id = {class_id: record.name for class_id, record in record_by_id.items()}
    id_by_color = {item.color: class_id for class_id, item in record_by_id.items() if item.color}
    if name_by_id and not id_by_color and used_ids is None:
        return _interpret_values(path, name_by_id)
    return ClassNames(path=path, name_by_id=name_by_id, id_by_color=id_by_color)


def _read_class_list(path: str, used_ids: Set[int] | None) -> ClassNames:
    """Read one class per line: its name, and optionally its ID or its color."""
    # Edge Impulse stores JSON in .labels files.
    if read_text_prefix(path).lstrip().startswith("{"):
        return ClassNames(path=path)
    all_lines = [
        line.strip() for line in read_text(path, MAX_CLASS_LIST_BYTES).strip().splitlines()
    ]
    all_lines = [line for line in all_lines if not line.startswith("#")]
    lines = list(filter(None, all_lines))
    for pattern in _LINES_WITH_COLOR:
        if matches := _match_lines(pattern, lines):
            colors = [tuple(map(int, re.findall(r"\d+", match["color"]))) for match in matches]
            return ClassNames(
                path=path,
                name_by_id=dict(enumerate(match["name"].strip('"') for match in matches)),
                id_by_color={color: class_id for class_id, color in enumerate(colors)},
            )
    matches = _match_lines(_LINE_WITH_ID, lines)
    name_by_value = {int(match["id"]): match["name"].strip('"') for match in matches}
    # Otherwise the numbers belong to the names, as in "10 euro" and "20 euro".
    is_numbered = bool(matches) and len(name_by_value) == len(matches) and min(name_by_value) <= 1
    if used_ids is not None:
        name_by_id = _select_numbering(
            all_lines, name_by_value if is_numbered else {}, used_ids=used_ids, path=path
        )
        return ClassNames(path=path, name_by_id=name_by_id)
    if is_numbered:
        return _interpret_values(path, name_by_value)
    return ClassNames(path=path, name_by_id=dict(enumerate(lines)))


def _select_numbering(
    lines: list[str], name_by_prefix: dict[int, str], *, used_ids: Set[int], path: str
) -> dict[int, str]:
    """Select the numbering of a class list that names the most of `used_ids`.

    Args:
        lines: The lines, including empty ones.
        name_by_prefix: The rest of each line by its leading number, if all lines have one.
        used_ids: The class IDs in the annotations.
        path: The file, for use in messages.
    """
    numberings = [dict(enumerate(filter(None, lines)))]
    # With equal rests, as in "0 stars" and "2 stars", the numbers belong to the names.
    if name_by_prefix and len(set(name_by_prefix.values())) == len(name_by_prefix):
        if name_by_prefix.keys() == numberings[0].keys():
            return name_by_prefix
        numberings.append(name_by_prefix)
    elif any(lines[1::2]) or lines.count("") == 1:
        # An empty line takes an ID in Darknet and labelImg, unless the file is double-spaced.
        numberings.append({index: line for index, line in enumerate(lines) if line})
    named_counts = [len(used_ids & numbering.keys()) for numbering in numberings]
    best, *tied = (
        numbering
        for numbering, named_count in zip(numberings, named_counts, strict=True)
        if named_count == max(named_counts)
    )
    for other in tied:
        for class_id in sorted(used_ids & best.keys() & other.keys()):
            if not best[class_id].endswith(other[class_id]):
                raise ProbeNASError(
                    f"In {path!r}, class {class_id} could be {best[class_id]!r} or"
                    f" {other[class_id]!r}. Start each line with its class ID, counting from 0."
                )
    return best


def _match_lines(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
    """Return the matches if all lines match, and otherwise nothing."""
    matches = [match for match in map(pattern.fullmatch, lines) if match]
    return matches if len(matches) == len(lines) else []


def _interpret_values(path: str, name_by_value: dict[int, str]) -> ClassNames:
    """Interpret the numbers of a class list as class IDs or, if they are sparse, as gray levels."""
    max_value = max(name_by_value.keys() - {IGNORE_INDEX}, default=0)
    if max_value <= MAX_SPARSE_CLASS_ID + 3 * len(name_by_value):
        return ClassNames(path=path, name_by_id=name_by_value)
    return ClassNames(
        path=path,
        name_by_id=dict(enumerate(name_by_value.values())),
        id_by_color={(level,) * 3: class_id for class_id, level in enumerate(name_by_value)},
    )
