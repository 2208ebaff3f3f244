"""A corrupt JSON cell in study.db ends every command with one line, and changes nothing."""

import contextlib
import shutil
import sqlite3

import pytest

import optuna_probenas as pn
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.constants import STORED_RUNS_DIRECTORY

SEARCH_OPTIONS = ("--space", "tests.support.toy_spaces:ToySpace", "--teacher", "none")


@pytest.fixture
def database_path(tmp_path):
    return shutil.copy(STORED_RUNS_DIRECTORY / "format-3" / "study.db", tmp_path)


def overwrite_last_cell(database_path, table, column, text):
    with contextlib.closing(sqlite3.connect(database_path)) as connection, connection:
        query = f"UPDATE {table} SET {column} = ? WHERE rowid = (SELECT max(rowid) FROM {table})"
        assert connection.execute(query, (text,)).rowcount == 1


def dump_database(database_path):
    with contextlib.closing(sqlite3.connect(database_path)) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("text", ['{"a": [1', "", None])
@pytest.mark.parametrize(
    ("table", "column", "owner"),
    [
        ("study_user_attributes", "value_json", "the study 'probenas'"),
        ("trial_user_attributes", "value_json", r"trial \d+"),
        ("trial_params", "distribution_json", r"trial \d+"),
    ],
)
def test_error_names_the_cell(table, column, owner, text, database_path, tmp_path):
    overwrite_last_cell(database_path, table, column, text)
    with pytest.raises(pn.ProbeNASError, match=f"study.db'.*' of {owner} is corrupt.*{table}"):
        RunDirectory(tmp_path).load_study()


@pytest.mark.parametrize("key", ["probenas_photos_used", "probenas_retimed"])
def test_attribute_of_wrong_type_is_corrupt(key, database_path, tmp_path):
    RunDirectory(tmp_path).load_study().set_user_attr(key, 5)
    with pytest.raises(pn.ProbeNASError, match=f"{key}' of the study"):
        RunDirectory(tmp_path).load_study()


@pytest.mark.parametrize("table", ["study_user_attributes", "trial_user_attributes"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("report", "."),
        ("export", "."),
        ("measure", "."),
        ("dashboard", "."),
        ("train", ".", "--data", "DATA"),
        ("search", "--out", ".", *SEARCH_OPTIONS),
        ("search", "--out", "new", "--from", ".", *SEARCH_OPTIONS),
        ("run", "--out", ".", "--data", "DATA", *SEARCH_OPTIONS),
    ],
    ids=" ".join,
)
def test_command_prints_one_line(
    arguments, table, database_path, labeled_directory, run_cli_in_process, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    overwrite_last_cell(database_path, table, "value_json", '{"a": [1')
    expected_dump = dump_database(database_path)
    arguments = [labeled_directory if argument == "DATA" else argument for argument in arguments]
    status, _, stderr = run_cli_in_process(*arguments)
    assert status == 1
    assert stderr.count("\n") == 1
    assert "is corrupt" in stderr
    assert dump_database(database_path) == expected_dump
