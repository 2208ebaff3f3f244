"""Parses coordinates with the decimal and thousands separators of any spreadsheet locale."""

import re
import unicodedata
from collections.abc import Iterable

from optuna_probenas.data.readers.annotations.raw import parse_finite_numbers
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError

# No coordinate reaches 100,000, so only these can have a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d?[.,]\d{3}")
_PLAIN_NUMBER = re.compile(r"\d{1,9}(?:\.\d{1,2}|\.\d{4,})?")
_DECIMAL_NUMBER = re.compile(r"-?[\d.,]*(?P<separator>[.,])\d+(?:[eE][-+]?\d+)?%?")
_NUMBER_WITH_THOUSANDS = re.compile(r"-?[1-9]\d?[.,]\d{3}(?:[.,]\d+)?")
_CHARACTER_MAP = str.maketrans("\N{MINUS SIGN}", "-", " '\N{RIGHT SINGLE QUOTATION MARK}")


def infer_decimal_separator(cells: Iterable[tuple[str, str]]) -> str:
    """Return "." or ",", given the location and the text of each number in a table.

    Raises:
        AmbiguousTableError: If only numbers such as "1.234" have a separator, or if other
            numbers have both separators and there is such a number.
    """
    separators = set()
    ambiguous_cell = None
    for location, cell in cells:
        if cell.isdecimal():
            continue
        if _AMBIGUOUS_NUMBER.fullmatch(cell):
            ambiguous_cell = ambiguous_cell or (location, cell)
        elif match := _DECIMAL_NUMBER.fullmatch(cell):
            separators.add(match["separator"])
    if ambiguous_cell and len(separators) != 1:
        location, cell = ambiguous_cell
        raise AmbiguousTableError(
            f"{location}: {cell!r} could be {re.sub('[.,]', '', cell)} or a number with three"
            " decimals. Save the table without thousands separators, and with two decimals."
        )
    return max(separators, default=".")


def parse_number(cell: str, decimal_separator: str) -> float:
    """Convert a cell to a float. A percentage becomes a fraction.

    Raises:
        ValueError: If it is not a finite number.
    """
    if _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).translate(_CHARACTER_MAP)
    if _NUMBER_WITH_THOUSANDS.fullmatch(text):
        text = text.replace("," if decimal_separator == "." else ".", "")
    (number,) = parse_finite_numbers([text.replace(",", ".").removesuffix("%")])
    return number / 100 if text.endswith("%") else number
