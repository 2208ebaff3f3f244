"""Formatting of POSIX shell commands that work from any directory. It imports nothing heavy."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

type Argument = str | Path


def format_command(arguments: Iterable[Argument], *, hide_home: bool = False) -> str:
    """Quote and join the arguments of a command, with each `Path` made absolute.

    Args:
        arguments: The program and its arguments.
        hide_home: Whether to write the home directory as "~", which omits the user's name.
    """
    words = []
    for argument in arguments:
        if not isinstance(argument, Path):
            words.append(_quote_word(argument))
        elif hide_home and (relative_path := find_path_in_home(argument)):
            words.append(f"~/{_quote_word(str(relative_path))}")
        else:
            words.append(_quote_word(str(make_absolute(argument))))
    return " ".join(words)


def make_absolute(path: Path) -> Path:
    """Return an absolute path that keeps symbolic links, unless ".." requires resolving them."""
    return path.resolve() if ".." in path.parts else path.absolute()


def find_path_in_home(path: Path) -> Path | None:
    """Return `path` relative to the home directory, or None if it is elsewhere."""
    path = make_absolute(path)
    home = Path(os.path.expanduser("~"))
    return path.relative_to(home) if path.is_relative_to(home) else None


def _quote_word(word: str) -> str:
    """Quote one argument. Control characters and undecodable bytes are escaped inside $'...'."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        character
        if character.isprintable() and character not in "\\'"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
        for character in word
    )
    return f"$'{''.join(escaped)}'"
