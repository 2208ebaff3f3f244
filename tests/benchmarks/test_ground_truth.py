import dataclasses

import pytest

from benchmarks.accuracy_table import read_csv_rows
from benchmarks.ground_truth.table import (
    SPACES,
    TABLE_PATH,
    FamilyTable,
    TrainingRecord,
    parse_architecture,
    sample_architectures,
)


@pytest.mark.parametrize(("seed", "expected_count"), [(0, 32), (1, 8)])
@pytest.mark.parametrize("family", SPACES)
def test_committed_table_contains_the_fixed_sample(family, seed, expected_count):
    rows = FamilyTable(name=family, seed=seed).read_rows("all")
    architectures = [parse_architecture(row) for row in rows]
    assert architectures == sample_architectures(family)[:expected_count]


def test_committed_table_has_the_columns_of_training_record():
    expected = [field.name for field in dataclasses.fields(TrainingRecord)]
    assert list(read_csv_rows(TABLE_PATH)[0]) == expected
