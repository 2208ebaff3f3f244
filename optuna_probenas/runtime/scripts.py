"""Joins the modules of this package into standalone scripts. It runs on the host only."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_PACKAGE_PREFIX = "optuna_probenas.runtime."


@dataclass(frozen=True)
class _Module:
    """A module's docstring, its imports from outside the package, and the code after them."""

    docstring: str
    external_imports: list[ast.Import | ast.ImportFrom]
    body: str


def build_predict_script() -> str:
    """Return the predict.py of a bundle.

    It is the same for every bundle: class names and settings stay in model.json, as data.
    """
    return _join_modules("predict")


def build_agent_script() -> str:
    """Return the program that serves benchmark requests on a device."""
    return _join_modules("agent")


def build_timing_script() -> str:
    """Return the source that the agent loads once it has found NumPy and ONNX Runtime."""
    return _join_modules("timing")


def _join_modules(entry_name: str) -> str:
    """Concatenate a module and its dependencies in this package, below their merged imports."""
    modules: dict[str, _Module] = {}
    _collect_modules(entry_name, modules)
    imports = [node for module in modules.values() for node in module.external_imports]
    entry = modules.pop(entry_name)
    sections = [f'"""{entry.docstring}\n"""\n\n{_merge_imports(imports)}']
    for module in modules.values():
        sections.append(_format_section(module.docstring.splitlines()[0], module.body))
    sections.append(_format_section("Main program.", entry.body) if modules else entry.body)
    return "\n\n\n".join(sections) + "\n"


def _collect_modules(name: str, modules: dict[str, _Module]) -> None:
    """Add a module to `modules`, after the modules of this package that it imports."""
    if name in modules:
        return
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    tree = ast.parse(source)
    imports = [node for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
    external_imports = []
    for node in imports:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(_PACKAGE_PREFIX):
            _collect_modules(str(node.module)[len(_PACKAGE_PREFIX) :], modules)
        else:
            external_imports.append(node)
    body = "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()
    modules[name] = _Module(ast.get_docstring(tree) or "", external_imports, body)


def _merge_imports(imports: list[ast.Import | ast.ImportFrom]) -> str:
    """Format imports without duplicates: `__future__`, the standard library, then the rest."""
    statements = set()
    names_by_module: dict[str, set[str]] = defaultdict(set)
    for node in imports:
        if isinstance(node, ast.Import):
            statements.add(ast.unparse(node))
        else:
            names_by_module[str(node.module)].update(map(ast.unparse, node.names))
    ordered_statements = sorted(statements)
    for module in sorted(names_by_module, key=str.lower):
        names = ", ".join(sorted(names_by_module[module]))
        ordered_statements.append(f"from {module} import {names}")

    groups: dict[str, list[str]] = {"future": [], "standard": [], "third_party": []}
    for statement in ordered_statements:
        package = statement.split()[1].partition(".")[0]
        if package == "__future__":
            groups["future"].append(statement)
        elif package in sys.stdlib_module_names:
            groups["standard"].append(statement)
        else:
            groups["third_party"].append(statement)
    return "\n\n".join("\n".join(group) for group in groups.values() if group)


def _format_section(title: str, body: str) -> str:
    rule = "# " + "-" * 98
    return f"{rule}\n# {title}\n{rule}\n\n{body}"
