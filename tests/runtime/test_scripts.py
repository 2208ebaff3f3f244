"""The standalone scripts that are joined from the modules of `runtime`."""

import ast
from collections import Counter

import pytest

from optuna_probenas.runtime import scripts

BUILDERS = [scripts.build_predict_script, scripts.build_agent_script, scripts.build_timing_script]


def list_top_level_names(tree):
    names = []
    for node in tree.body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.append(name)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                names.append(name)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                names += [alias.asname or alias.name for alias in aliases]
    return names


@pytest.mark.parametrize("build_script", BUILDERS)
def test_script_is_standalone_python_3_8_with_unique_names(build_script):
    source = build_script()
    tree = ast.parse(source, feature_version=(3, 8))
    assert "optuna_probenas" not in source
    assert [name for name, count in Counter(list_top_level_names(tree)).items() if count > 1] == []


def test_agent_script_starts_without_third_party_packages():
    tree = ast.parse(scripts.build_agent_script())
    assert {"np", "numpy", "onnxruntime"}.isdisjoint(list_top_level_names(tree))
