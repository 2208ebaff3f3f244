"""Reads text files in the encodings that editors and spreadsheets commonly write."""

import codecs
import os
import re

from bs4 import UnicodeDammit

from optuna_probenas.exceptions import ProbeNASError

MIB = 2**20
MAX_TEXT_BYTES = 1024 * MIB
PREFIX_BYTES = 2**16
REPLACEMENT_CHARACTER = "\ufffd"
# `UnicodeDammit` tries these in order, unless there is a byte order mark. The last accepts any
# bytes, so it never runs a statistical detector, which is unreliable on a few class names.
ENCODINGS = ("utf-8", "windows-1252", "iso-8859-1")

# `UnicodeDammit` logs a decoding failure for these.
_EMPTY_CONTENTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NON_ASCII = r"[^\x00-\x7f\xa0]"
_LETTER = r"[^\W\d_]"
# Western languages lack these sequences, which result from reading other code pages as theirs.
_MOJIBAKE = re.compile(
    r"[\x80-\x9f]"
    # Words in another script.
    rf"|{_NON_ASCII}{{4}}|(?<!{_LETTER}){_NON_ASCII}{{2,}}+(?![A-Za-z])"
    # Letters of Windows-1250.
    rf"|[£¥¯³¹¼¾ìù]{_LETTER}|{_LETTER}[£¥¯¹¼¾¿]|{_LETTER}{{3}}³"
)


class EncodingError(ProbeNASError):
    """The name of a class or an image is in an unsupported encoding."""


def read_text(path: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a file in UTF-8, in Windows-1252, or with a byte order mark.

    A comment or a path may be in another code page without harm. The non-ASCII characters of such
    a file become `REPLACEMENT_CHARACTER`, for which `validate_encoding` rejects a name.

    Raises:
        ProbeNASError: If the file cannot be read, or exceeds `max_bytes`.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise ProbeNASError(f"{path!r} exceeds the size limit of {max_bytes // MIB:,} MiB.")
            return _decode_text(file.read())
    except OSError as error:
        raise ProbeNASError(f"{path!r} cannot be read: {error.strerror}.") from error


def read_text_prefix(path: str) -> str:
    """Read enough of a file to recognize its format. An unreadable file gives an empty string."""
    try:
        with open(path, "rb") as file:
            return _decode_text(file.read(PREFIX_BYTES))
    except OSError:
        return ""


def validate_encoding(name: str, location: str) -> None:
    """Raise `EncodingError` if a class or image name from `location` was not decoded completely."""
    if REPLACEMENT_CHARACTER in name:
        raise EncodingError(
            f"{location} is not encoded in UTF-8, UTF-16 or Windows-1252, so the name {name!r}"
            " cannot be read. Save the file as UTF-8."
        )


def _decode_text(content: bytes) -> str:
    if content in _EMPTY_CONTENTS:
        return ""
    result = UnicodeDammit(content, user_encodings=ENCODINGS)
    text = result.unicode_markup or ""
    if result.original_encoding in ENCODINGS[1:] and _MOJIBAKE.search(text):
        return re.sub(_NON_ASCII, REPLACEMENT_CHARACTER, text)
    return text
