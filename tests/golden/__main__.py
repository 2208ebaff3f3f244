"""Rewrite the expected values of the golden tests."""

import json
import tempfile
from pathlib import Path

import torch

from tests.golden.scenarios import SCENARIOS, SPACES
from tests.golden.snapshots import (
    EXPECTED_DIRECTORY,
    ILL_CONDITIONED_ESTIMATORS,
    take_family_snapshot,
    take_run_snapshot,
    take_smooth_network_snapshot,
)


def write_expected(name, snapshot):
    text = json.dumps(snapshot, indent=1, sort_keys=True)
    (EXPECTED_DIRECTORY / f"{name}.json").write_text(text + "\n", encoding="utf-8")


def main():
    torch.set_num_threads(1)
    for family in SPACES:
        write_expected(family, take_family_snapshot(family))
    for estimator in ILL_CONDITIONED_ESTIMATORS:
        write_expected(estimator, take_smooth_network_snapshot(estimator))
    for name, scenario in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as directory:
            result = scenario.run(Path(directory))
            write_expected(name, take_run_snapshot(Path(directory), result))


if __name__ == "__main__":
    main()
