import pytest

from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.browser import open_browser_page


@pytest.fixture
def page():
    with open_browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def results(finished_run):
    return read_study_results(RunDirectory(finished_run.path).load_study())
