"""The file that lists training images whose labels are probably wrong."""

from pathlib import Path

from optuna_probenas.schemas.images import LabelIssues
from optuna_probenas.storage.records import read_record, write_record

LABEL_ISSUES_FILE = "doubtful_labels.json"


def read_label_issues(models_directory: Path) -> LabelIssues:
    """Read the label issues of the last training. Without the file, no image was checked."""
    label_issues = read_record(models_directory / LABEL_ISSUES_FILE, LabelIssues)
    return label_issues or LabelIssues(checked_count=0, issues=[])


def write_label_issues(models_directory: Path, label_issues: LabelIssues) -> None:
    """Replace the label issues."""
    write_record(models_directory / LABEL_ISSUES_FILE, label_issues)
