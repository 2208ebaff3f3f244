"""Write docs/api.md from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import docstring_parser

import optuna_probenas as pn

OUTPUT_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# Python API

Import the package as `import optuna_probenas as pn`. `pn.__version__` is its version, and
`pn.ESTIMATORS` maps the [name of each estimator](score.md#other-estimators) to its `Estimator`.
`help()` shows the same text as this page, with type annotations.
"""
# A dotted name is a member of the class before it.
SECTIONS = {
    "Commands": ("inspect", "run", "RunResult", "search", "train", "evaluate", "load"),
    "Optuna plugin": ("Objective", "Objective.plan", "FilteredSampler", "export_front", "Target"),
    "Search spaces": (
        "PretrainedSpace",
        "CNNSpace",
        "TransformerSpace",
        "MambaSpace",
        "AllSpace",
        "Space",
        "Space.architecture",
        "Space.suggest",
        "Space.sample",
        "Space.widened",
        "Hyperparameter",
        "Architecture",
        "Architecture.backbone",
        "Architecture.build",
        "Architecture.to_dict",
        "Architecture.from_dict",
    ),
    "Scoring and measuring": ("score", "measure", "Estimator", "OneShot", "selective_scan"),
    "Exceptions": ("ProbeNASError", "UnsupportedNetworkError"),
}


def format_signature(name: str, target: Callable[..., object]) -> str:
    """Format the call signature of `target`, without annotations."""
    parameters = []
    for parameter in inspect.signature(target).parameters.values():
        if parameter.name == "self":
            continue
        default = parameter.default
        if inspect.isfunction(default) or len(repr(default)) > 40:
            default = ...
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return f"{name}{inspect.Signature(parameters).format(max_width=100)}".replace("Ellipsis", "...")


def join_lines(text: str | None) -> str:
    """Return `text` on one line."""
    return re.sub(r"\s+", " ", text or "").strip()


def iter_paragraphs(path: str) -> Iterator[str]:
    """Yield the Markdown paragraphs that document one public name."""
    name, _, member = path.partition(".")
    target = getattr(getattr(pn, name), member) if member else getattr(pn, name)
    title = path if member else f"pn.{name}"
    yield f"#### `{title}`" if member else f"### `{title}`"
    if not (inspect.isclass(target) and issubclass(target, Exception)):
        yield f"```py\n{format_signature(title, target)}\n```"

    docstring = docstring_parser.parse(inspect.getdoc(target), docstring_parser.Style.GOOGLE)
    yield join_lines(docstring.short_description)
    if docstring.long_description:
        yield docstring.long_description
    if docstring.params:
        rows = [
            f"| `{param.arg_name}` | {join_lines(param.description)} |"
            for param in docstring.params
        ]
        yield "\n".join(["| Name | Description |", "| --- | --- |", *rows])
    if docstring.returns:
        yield f"**Returns:** {join_lines(docstring.returns.description)}"
    for error in docstring.raises:
        yield f"**Raises** `{error.type_name}`: {join_lines(error.description)}"


def generate_reference() -> str:
    """Return the content of the page."""
    paragraphs = [INTRODUCTION.strip()]
    for heading, paths in SECTIONS.items():
        paragraphs.append(f"## {heading}")
        for path in paths:
            paragraphs.extend(iter_paragraphs(path))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), encoding="utf-8")
