"""Options that say where a study is stored."""

from dataclasses import dataclass, field

import click

from optuna_probenas.cli.grouping import group_options


@dataclass(frozen=True, kw_only=True)
class StorageOptions:
    """The values of `--storage` and `--study`. None means that the option was not given."""

    storage_url: str | None = field(repr=False)  # It may contain a password.
    study_name: str | None

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments that repeat these options."""
        arguments = []
        if self.storage_url:
            arguments += ["--storage", self.storage_url]
        if self.study_name:
            arguments += ["--study", self.study_name]
        return arguments


STORAGE_OPTIONS = group_options(
    "storage",
    StorageOptions,
    click.option(
        "--storage",
        "storage_url",
        metavar="URL",
        help="Optuna storage, such as postgresql://host/db.  [default: RUN/study.db]",
    ),
    click.option(
        "--study",
        "study_name",
        metavar="NAME",
        help="Name of the study in the storage.  [default: probenas]",
    ),
)
