"""The public functions list and document every keyword."""

import inspect
import re

import pytest

import optuna_probenas as pn


def get_parameters(function):
    return inspect.signature(function).parameters


@pytest.mark.parametrize("name", ["inspect", "run", "search", "train", "evaluate"])
def test_docstring_documents_every_parameter_in_order(name):
    function = getattr(pn, name)
    args_section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    documented_names = re.findall(r"^    (\w+): ", args_section, re.MULTILINE)
    parameters = get_parameters(function)
    assert documented_names == list(parameters)
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


def test_run_accepts_the_keywords_of_search_with_the_same_defaults():
    run_parameters = get_parameters(pn.run)
    for name, parameter in get_parameters(pn.search).items():
        if name not in ("space", "data", "time"):
            assert run_parameters[name].default == parameter.default, name


def test_run_accepts_the_keywords_of_train_with_the_same_defaults():
    run_parameters = get_parameters(pn.run)
    for name, parameter in get_parameters(pn.train).items():
        if name not in ("study", "directory", "trial"):
            assert run_parameters[name].default == parameter.default, name
