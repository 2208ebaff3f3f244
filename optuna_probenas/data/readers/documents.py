"""Parses JSON, YAML and XML files, within limits on size, nesting and aliases."""

import io
import re
from collections.abc import Iterator
from typing import Any

import pydantic_core
import yaml
from lxml import etree

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.text import MIB, read_text
from optuna_probenas.exceptions import ProbeNASError

MAX_XML_BYTES = 256 * MIB
MAX_YAML_BYTES = MIB
# jiter and libxml2 enforce these two limits.
MAX_JSON_DEPTH = 200
MAX_XML_DEPTH = 256
MAX_YAML_DEPTH = 50
MAX_YAML_NODE_COUNT = 200_000

_JSON_ERROR = re.compile(r"(?P<cause>.*) at line (?P<line_number>\d+) column \d+")


class DocumentSyntaxError(ProbeNASError):
    """A file is not valid JSON, YAML or XML.

    Attributes:
        location: The file and the line.
        cause: A clause such as "it is not valid XML".
    """

    location: str
    cause: str


def load_json(path: str) -> Any:
    """Parse a JSON file.

    Raises:
        DocumentSyntaxError: If the file is not valid JSON.
        ProbeNASError: If it exceeds a limit.
    """
    return _parse_json(read_text(path), path, first_line_number=1)


def load_json_lines(path: str) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each nonempty line. It raises as `load_json` does."""
    # `splitlines` would also split at U+2028, which a JSON string may contain.
    for line_number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            yield line_number, _parse_json(line.rstrip(), path, first_line_number=line_number)


def load_yaml(path: str) -> list[Any]:
    """Parse the documents of a YAML file. Scalars are strings, so `no` and `007` stay names.

    Raises:
        DocumentSyntaxError: If the file is not valid YAML.
        ProbeNASError: If it exceeds a limit.
    """
    text = read_text(path, MAX_YAML_BYTES)
    try:
        _validate_yaml_limits(text, path)
        return list(yaml.load_all(text, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        location = format_location(path, line_number)
        raise _create_syntax_error(location, "YAML", str(error.problem)) from error
    except yaml.reader.ReaderError as error:
        raise _create_syntax_error(repr(path), "YAML", error.reason) from error


def load_xml(path: str) -> Any:
    """Parse an XML file into its root element. Entities are not expanded.

    Raises:
        DocumentSyntaxError: If the file is not valid XML.
        ProbeNASError: If it exceeds a limit, or declares entities.
    """
    text = read_text(path, MAX_XML_BYTES)
    if "<!ENTITY" in text:
        raise ProbeNASError(f"{path!r} declares XML entities, but the limit is 0 entities.")
    try:
        return etree.fromstring(text.lstrip().encode(), etree.XMLParser(encoding="utf-8"))
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in error.msg:
            raise _create_depth_error(path, MAX_XML_DEPTH) from error
        detail = error.msg.rpartition(", line ")[0] or error.msg
        raise _create_syntax_error(format_location(path, error.lineno), "XML", detail) from error


def _parse_json(text: str, path: str, *, first_line_number: int) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _create_depth_error(path, MAX_JSON_DEPTH) from error
        match = _JSON_ERROR.fullmatch(str(error))
        line_offset = int(match["line_number"]) - 1 if match else 0
        location = format_location(path, first_line_number + line_offset)
        detail = match["cause"] if match else str(error)
        raise _create_syntax_error(location, "JSON", detail) from error


def _validate_yaml_limits(text: str, path: str) -> None:
    """Check the depth and the expanded size on the event stream, which needs no recursion."""
    node_count = 0
    node_count_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            node_count_by_anchor[anchor] = node_count - start_count
        elif isinstance(event, yaml.AliasEvent):
            node_count += node_count_by_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            node_count += 1
        if len(open_collections) > MAX_YAML_DEPTH:
            raise _create_depth_error(path, MAX_YAML_DEPTH)
        if node_count > MAX_YAML_NODE_COUNT:
            raise ProbeNASError(
                f"{path!r} exceeds the limit of {MAX_YAML_NODE_COUNT:,} YAML nodes, with its"
                " aliases expanded."
            )


def _create_depth_error(path: str, max_depth: int) -> ProbeNASError:
    return ProbeNASError(f"{path!r} exceeds the nesting limit of {max_depth} levels.")


def _create_syntax_error(location: str, language: str, detail: str) -> DocumentSyntaxError:
    error = DocumentSyntaxError(f"{location} is not valid {language}: {detail.strip()}.")
    error.location = location
    error.cause = f"it is not valid {language}"
    return error
