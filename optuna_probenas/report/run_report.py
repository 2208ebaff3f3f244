"""The self-contained HTML report of a run."""

from pathlib import PurePath

import optuna
import plotly.offline

from optuna_probenas.report import suggestions
from optuna_probenas.report.pages import RUN_TEMPLATE, validate_report_replaceable, write_page
from optuna_probenas.report.run_results import RunResults, read_run_results
from optuna_probenas.report.search_section import build_search_section
from optuna_probenas.report.shell import format_command
from optuna_probenas.report.training_section import build_training_section
from optuna_probenas.storage.finalists import list_missing_files
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_dataset_name
from optuna_probenas.storage.thumbnails import read_thumbnails


def write_report(
    study: optuna.Study, run_directory: RunDirectory, *, include_thumbnails: bool = True
) -> StudyResults:
    """Write `report.html` from the study and the bundles, holding the run directory's lock.

    Args:
        study: The study of the run.
        run_directory: Holds the trained models, and receives the report.
        include_thumbnails: Whether to embed thumbnails of the user's images.

    Returns:
        The results of the study that the report shows.

    Raises:
        ProbeNASError: If another program wrote the file that is there.
    """
    with run_directory.acquire_lock():
        validate_report_replaceable(run_directory.report_path)
        run = read_run_results(study, run_directory.models_directory)
        context = _build_context(study, run, run_directory, include_thumbnails=include_thumbnails)
        write_page(run_directory.report_path, RUN_TEMPLATE, context)
    return run.search


def _build_context(
    study: optuna.Study,
    run: RunResults,
    run_directory: RunDirectory,
    *,
    include_thumbnails: bool,
) -> dict[str, object]:
    """Return the variables of `run.html`."""
    models_directory = run_directory.models_directory
    dataset_path = suggestions.find_dataset_path(study, run_directory)
    # The URL of a storage names a host and may have a password, so it is a placeholder.
    options = ["--storage", "URL", "--study", study.study_name] if run_directory.url else []
    train_command = suggestions.build_train_command(run_directory, dataset_path, options)
    suggestion = suggestions.suggest_next_command(
        run_directory, run.finalists, dataset_path=dataset_path, train_options=options
    )
    front_suggestion = suggestions.suggest_front_command(
        run_directory, run.trained, dataset_path=dataset_path, train_options=options
    )
    return {
        "run_name": run_directory.path.resolve().name,
        "dataset_name": PurePath(read_dataset_name(study) or "").name,
        "train_command": format_command(train_command, hide_home=True),
        "next_purpose": suggestion.purpose,
        "next_command": format_command(suggestion.arguments, hide_home=True),
        "front_command": (
            format_command(front_suggestion.arguments, hide_home=True) if front_suggestion else None
        ),
        "has_predictions": bool(run.predictions),
        "missing_paths": [
            path.relative_to(run_directory.path).as_posix()
            for path in list_missing_files(models_directory)
        ],
        "findings": run.findings,
        "best_trial": run.trials.get_best_trial() if run.trials.front else None,
        "recommended_number": run.recommended_number,
        "search": build_search_section(study, run),
        "training": build_training_section(study, run, run_directory) if run.finalists else None,
        "thumbnails": read_thumbnails(models_directory) if include_thumbnails else {},
        "plotly_script": plotly.offline.get_plotlyjs(),
    }
