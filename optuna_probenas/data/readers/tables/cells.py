"""Parses the values in table cells, as spreadsheets and pandas write them."""

import ast
import functools
import re
import unicodedata
from collections.abc import Set
from typing import Any

import pydantic_core

from optuna_probenas.data.readers.annotations.raw import normalize_label
from optuna_probenas.data.readers.layout import split_words

MISSING_LABEL_VALUES = {"", "unlabeled", "unlabelled", "#n/a"}
SPREADSHEET_ERROR_VALUES = {"#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"}
FLAG_VALUES = {"1": True, "true": True, "0": False, "false": False, "": False}

_DECIMAL_NUMBER = re.compile(r"\d{1,9}(?:[.,]0+|(?:[.,]\d+)?[eE][-+]\d{1,2})")


def has_word(name: str, words: Set[str]) -> bool:
    """Return whether a column name contains one of `words`."""
    return not words.isdisjoint(split_words(name))


def normalize_column_name(name: str) -> str:
    """Reduce a name such as `X_Min` to its lowercase letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def normalize_cell(cell: str) -> str:
    """Normalize whitespace, and the "1.0" that an integer column with a gap is saved with."""
    text = " ".join(normalize_label(cell).split())
    if _DECIMAL_NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text


def normalize_label_cell(cell: str) -> str:
    """Apply `normalize_cell`, and return an empty string if the cell denotes a missing value."""
    label = normalize_cell(cell)
    key = label.lower()
    return "" if key in MISSING_LABEL_VALUES or key in SPREADSHEET_ERROR_VALUES else label


@functools.lru_cache
def parse_flag(cell: str) -> bool | None:
    """Return the Boolean value of a cell, or None if it has none. An empty cell is False."""
    return FLAG_VALUES.get(normalize_cell(unicodedata.normalize("NFKC", cell)).lower())


def parse_label_list(cell: str) -> list[str]:
    """Return the labels in a cell: one, or the elements of a list such as `['cat', 'dog']`."""
    values = parse_literal(cell) if cell.startswith(("[", "{")) else None
    if isinstance(values, dict):
        # Label Studio writes this for several choices.
        values = values.get("choices")
    if isinstance(values, list):
        return [normalize_label_cell(format_cell(value)) for value in values]
    return [normalize_label_cell(cell)]


def parse_literal(cell: str) -> Any:
    """Parse JSON, or the Python literal that pandas writes. Return None if it is neither."""
    try:
        return pydantic_core.from_json(cell)
    except ValueError:
        try:
            return ast.literal_eval(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return None


def format_cell(value: Any) -> str:
    """Convert a JSON value to the cell that a CSV file would have for it."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    return pydantic_core.to_json(value, serialize_unknown=True).decode()
