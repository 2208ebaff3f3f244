"""Structural rules of the package, as docs/development.md states them."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

import pytest

import optuna_probenas as pn

LAYERS = (
    "exceptions",
    "utils",
    "runtime",
    "schemas",
    "data",
    "ops",
    "models",
    "tasks",
    "export",
    "hardware",
    "training",
    "samplers",
    "estimators",
    "parallel",
    "storage",
    "optimization",
    "evaluation",
    "pipeline",
    "report",
    "api",
    "cli",
)
PACKAGE_DIRECTORY = Path(pn.__file__).parent
ROOT_DIRECTORY = PACKAGE_DIRECTORY.parent
DISTRIBUTION_NAMES = {
    "bs4": "beautifulsoup4",
    "pydantic_core": "pydantic",
    "PIL": "pillow",
    "cv2": "opencv_python_headless",
    "google": "protobuf",
    "sklearn": "scikit_learn",
    "yaml": "pyyaml",
}
MODULE_NAME_PATTERN = re.compile(r"optuna_probenas(\.\w+)+(:\w+)?")


def iter_nodes(paths):
    for path in paths:
        yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def list_layer_files(layer):
    return [*PACKAGE_DIRECTORY.glob(f"{layer}.py"), *PACKAGE_DIRECTORY.glob(f"{layer}/**/*.py")]


def iter_imports(paths):
    """Yield each imported name, and each string that names one of the package's modules."""
    for node in iter_nodes(paths):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and MODULE_NAME_PATTERN.fullmatch(str(node.value)):
            yield node.value


def find_layers_importing(prefix):
    return {
        layer
        for layer in LAYERS
        if any(name.startswith(prefix) for name in iter_imports(list_layer_files(layer)))
    }


def test_every_subpackage_is_a_layer():
    assert {path.stem for path in PACKAGE_DIRECTORY.glob("[a-z]*")} - {"py"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    imports = iter_imports(list_layer_files(layer))
    imported_layers = {
        name.split(".")[1] for name in imports if name.startswith("optuna_probenas.")
    }
    assert imported_layers <= {"__version__", *LAYERS[: LAYERS.index(layer) + 1]}


@pytest.mark.parametrize("subpackage", ["classification", "detection", "segmentation"])
def test_only_tasks_layer_imports_a_concrete_task(subpackage):
    assert find_layers_importing(f"optuna_probenas.tasks.{subpackage}.") == {"tasks"}


def test_only_report_layer_draws_progress_bars():
    assert find_layers_importing("tqdm") == {"report"}


def test_models_and_samplers_do_not_take_the_machine_lock():
    layers = find_layers_importing("optuna_probenas.utils.machine_lock")
    assert layers.isdisjoint({"ops", "models", "tasks", "samplers"})
    assert "training" in layers


@pytest.mark.parametrize(
    ("directory", "extras"), [("optuna_probenas", []), ("benchmarks", ["benchmarks"])]
)
def test_imported_distributions_are_declared(directory, extras):
    project = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in extras:
        requirements += project["optional-dependencies"][extra]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in requirements}
    paths = (ROOT_DIRECTORY / directory).rglob("*.py")
    modules = {name.split(".")[0] for name in iter_imports(paths)}
    third_party = modules - sys.stdlib_module_names - {"_typeshed", "optuna_probenas", "benchmarks"}
    assert {DISTRIBUTION_NAMES.get(name, name) for name in third_party} <= declared


def test_public_names_load_and_are_not_hidden_by_subpackages():
    assert all(callable(getattr(pn, name)) for name in set(pn.__all__) - {"ESTIMATORS"})
    assert set(pn.__all__).isdisjoint(LAYERS)


def test_version_matches_changelog_and_installed_distribution():
    changelog = (ROOT_DIRECTORY / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (.+)", changelog, re.MULTILINE)[1] == pn.__version__
    assert importlib.metadata.version("optuna-probenas") == pn.__version__
