"""Suggested commands, as a shell parses them."""

import os
import subprocess
from pathlib import Path

import optuna
import pytest

from optuna_probenas.report.shell import format_command
from optuna_probenas.report.suggestions import find_dataset_path
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import DATASET_NAME_KEY, write_dataset_name

FILE_NAMES = [
    "two  spaces",
    "-option",
    "~",
    'it\'s "$HOME" `id` * ; \\n !',
    "größe 猫",
    "line\nbreak\t7 'é' \\ \x1b[0m",
    os.fsdecode(b"latin-1 \xe9"),
]


@pytest.mark.parametrize("hide_home", [False, True])
def test_format_command_passes_paths_unchanged_from_another_directory(
    hide_home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    command = format_command(["printf", r"%s\0", *map(Path, FILE_NAMES)], hide_home=hide_home)
    output = subprocess.check_output(["bash", "-c", command], cwd="/")
    assert output.split(b"\0")[:-1] == [os.fsencode(tmp_path / name) for name in FILE_NAMES]
    assert command.isprintable()
    assert (str(tmp_path) not in command) == hide_home


def test_find_dataset_path_is_independent_of_working_directory(tmp_path, monkeypatch):
    study = optuna.create_study()
    monkeypatch.chdir(tmp_path)
    write_dataset_name(study, "images")
    monkeypatch.chdir("/")
    assert find_dataset_path(study, RunDirectory(Path("run"))) == tmp_path / "images"


def test_find_dataset_path_resolves_stored_relative_name_only_if_unambiguous(tmp_path):
    study = optuna.create_study()
    study.set_user_attr(DATASET_NAME_KEY, "my images")
    run_directory = RunDirectory(tmp_path / "runs" / "first")
    assert find_dataset_path(study, run_directory) is None
    (tmp_path / "my images").mkdir()
    assert find_dataset_path(study, run_directory) == tmp_path / "my images"
    (tmp_path / "runs" / "my images").mkdir(parents=True)
    assert find_dataset_path(study, run_directory) is None
