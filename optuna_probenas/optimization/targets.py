"""Targets that reproduce the benchmark settings of a stored search.

A run never stores an address or a command, so a remote device must be named again. So must provider
options, although they are stored: some name a shared library, and stored files must not run code.
"""

import shlex
from collections.abc import Mapping
from typing import Any

import optuna

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.providers import format_provider_arguments
from optuna_probenas.hardware.target import Target
from optuna_probenas.storage.study_attributes import is_benchmarked_over_ssh
from optuna_probenas.storage.study_record import read_study_record


def create_search_target(study: optuna.Study, overrides: Mapping[str, Any] | None = None) -> Target:
    """Create a target with the provider, threads and input type of a search.

    Args:
        study: The study of the search.
        overrides: Keywords of `Target` to add or to replace.

    Raises:
        ProbeNASError: If the search's provider had options, and `overrides` has neither options
            nor a provider.
    """
    record = read_study_record(study).target
    overrides = overrides or {}
    if record.provider_options and overrides.keys().isdisjoint({"provider", "provider_options"}):
        arguments = shlex.join(format_provider_arguments(record.provider_options))
        raise ProbeNASError(
            f"The search used {record.provider} with options. Stored options are not applied,"
            f" because they can name a library to load. Pass them again: {arguments}"
        )
    keywords = {"provider": record.provider, "threads": record.threads, "input": record.input_kind}
    return Target(**{**keywords, **overrides})


def is_search_device(target: Target, study: optuna.Study) -> bool:
    """Return whether `target` is the device that the user deploys to.

    A remote target always is, because the user named it. This machine is only if the search was
    benchmarked on it.
    """
    if target.url is not None:
        return True
    searched = read_study_record(study).target
    current = target.describe()
    is_same_hardware = current.device == searched.device and current.provider == searched.provider
    return is_same_hardware and not is_benchmarked_over_ssh(study)


def has_comparable_latencies(target: Target, study: optuna.Study) -> bool:
    """Return whether `target` measures what the search did, given a file of the same data type."""
    searched = read_study_record(study).target
    current = target.describe().replace(precision=searched.precision)
    return current.to_dict() == searched.to_dict() and is_search_device(target, study)


def find_local_search_target(study: optuna.Study) -> Target | None:
    """Return this machine as a target if the search was benchmarked on it, or else None."""
    try:
        target = create_search_target(study)
        return target if has_comparable_latencies(target, study) else None
    except ProbeNASError:  # The provider or its options are missing, or there are too few cores.
        return None
