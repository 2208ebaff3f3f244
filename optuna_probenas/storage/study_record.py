"""The settings that a study was created with. They are stored once, and never change."""

from collections.abc import Iterator, Mapping

import optuna

from optuna_probenas.exceptions import CannotResumeError, ProbeNASError
from optuna_probenas.schemas.migrations import migrate_search_settings
from optuna_probenas.schemas.study import STUDY_FORMAT, SearchSettingsRecord, StudyRecord

STUDY_RECORD_KEY = "probenas"
MAX_LISTED_DIFFERENCES = 3
_WARM_START_ADVICE = "start a new study from this one, with --from or from_run=."
_READ_ONLY_ADVICE = (
    f"It still opens, exports, reports and trains. To continue the search, {_WARM_START_ADVICE}"
)


def has_study_record(study: optuna.Study) -> bool:
    """Return whether a search has stored its settings in `study`."""
    return STUDY_RECORD_KEY in study.user_attrs


def read_study_record(
    study: optuna.Study, limits: Mapping[str, float] | None = None
) -> StudyRecord:
    """Read the settings of a study of the current or an earlier format.

    Args:
        study: The study.
        limits: Limits that replace the stored ones of the same names in the result.

    Raises:
        ProbeNASError: If the study has no settings, or they are damaged or have a newer format.
    """
    stored = study.user_attrs.get(STUDY_RECORD_KEY)
    match stored:
        case None:
            raise ProbeNASError(f"The study {study.study_name!r} has no trials of an Objective.")
        case {"format": int(version)} if version > STUDY_FORMAT:
            raise ProbeNASError(
                f"The study has format {version}, and this release reads up to {STUDY_FORMAT}."
                " Upgrade optuna-probenas."
            )
        case {"format": int(version)} if version < STUDY_FORMAT:
            stored = migrate_search_settings(stored)
    record = StudyRecord.from_dict(stored, source=f"The study attribute {STUDY_RECORD_KEY!r}")
    return record.replace(limits={**record.limits, **limits}) if limits else record


def validate_resumable(study: optuna.Study) -> None:
    """Check that `study` is new or has the current format.

    Raises:
        CannotResumeError: If it has an earlier format.
    """
    if has_study_record(study):
        _validate_format(read_study_record(study))


def store_or_validate_settings(study: optuna.Study, settings: SearchSettingsRecord) -> None:
    """Store the settings in a new study, or check that they equal those of an existing one.

    Raises:
        CannotResumeError: If new trials would not be comparable with the study's.
    """
    if not has_study_record(study):
        study.set_user_attr(STUDY_RECORD_KEY, {"format": STUDY_FORMAT, **settings.to_dict()})
    record = read_study_record(study)
    _validate_format(record)
    if (
        record.estimator.name == settings.estimator.name
        and record.estimator.version != settings.estimator.version
    ):
        raise CannotResumeError(
            f"This study was scored with version {record.estimator.version} of"
            f" {record.estimator.name!r}, which is not comparable with this release's version"
            f" {settings.estimator.version}. {_READ_ONLY_ADVICE}"
        )
    requested = {**settings.to_dict(), "format": record.format}
    differences = list(_describe_differences(record.to_dict(), requested, path=""))
    if differences:
        summary = "; ".join(differences[:MAX_LISTED_DIFFERENCES])
        if len(differences) > MAX_LISTED_DIFFERENCES:
            summary += f"; and {len(differences) - MAX_LISTED_DIFFERENCES} more"
        raise CannotResumeError(
            f"This study was started with other settings: {summary}. Use the same settings, or"
            f" {_WARM_START_ADVICE}"
        )


def store_or_validate_artifacts(study: optuna.Study, digests: Mapping[str, str]) -> None:
    """Tie a study to what its estimator prepared first, because retraining gives other weights.

    Args:
        study: The study.
        digests: The hash of each artifact, such as "supernet", by name.

    Raises:
        ProbeNASError: If the study was scored with an artifact that has another hash.
    """
    for name, digest in digests.items():
        key = f"{STUDY_RECORD_KEY}_{name}"
        if key not in study.user_attrs:
            study.set_user_attr(key, digest)
        if study.user_attrs[key] != digest:
            raise ProbeNASError(
                f"This study was scored with another {name}. Replace this run's {name} with a copy"
                " of that one."
            )


def _validate_format(record: StudyRecord) -> None:
    if record.format < STUDY_FORMAT:
        raise CannotResumeError(
            f"This study has format {record.format}, and this release resumes only format"
            f" {STUDY_FORMAT}. {_READ_ONLY_ADVICE}"
        )


def _describe_differences(stored: object, requested: object, *, path: str) -> Iterator[str]:
    """Yield one phrase for each leaf in which two JSON values differ."""
    if isinstance(stored, Mapping) and isinstance(requested, Mapping):
        for key in {**stored, **requested}:
            child_path = f"{path} {key}".strip()
            yield from _describe_differences(stored.get(key), requested.get(key), path=child_path)
    elif stored == requested:
        return
    elif path == "photos":
        yield "the images differ, and the dataset lacks some that the search used"
    else:
        yield f"{path} was {stored!r} and is now {requested!r}"
