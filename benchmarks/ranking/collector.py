"""Score the networks of a table with `pn.score`, and cache their raw signals on disk."""

import dataclasses
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn
from tqdm import tqdm

import optuna_probenas as pn
from benchmarks.accuracy_table import AccuracyTable, Row, Split
from optuna_probenas.estimators.base import Signals
from optuna_probenas.estimators.scorer import REFERENCE_MODEL_COUNT, Estimate

SEED = 0


@dataclass(frozen=True, kw_only=True)
class ScoreRecord:
    """One estimator's result for one network. It is one line of a cache file.

    Attributes:
        id: The ID of the network's row.
        seconds: CPU time of the estimator, without building the network.
        score: Higher is better.
        signals: The raw measurements from which `score` is computed.
    """

    id: str
    seconds: float
    score: float
    signals: Signals


class ScoreCollector:
    """Scores networks on one dataset. It caches each result at once, so a rerun resumes.

    Args:
        data: The dataset's directory.
        cache_directory: Where the records are stored, in one file per table and estimator.
    """

    def __init__(self, data: Path, cache_directory: Path) -> None:
        self.data = data
        self.cache_directory = cache_directory
        self._records_by_path: dict[Path, dict[str, ScoreRecord]] = {}

    def collect_records(
        self, table: AccuracyTable, rows: Split | Sequence[Row], estimator: str | pn.Estimator
    ) -> list[ScoreRecord]:
        """Return one record per row, and score the networks that are not in the cache.

        Args:
            table: The table that builds the networks.
            rows: The rows, or the name of a split of `table`.
            estimator: An estimator, or its name in `pn.ESTIMATORS`.

        Raises:
            UnsupportedNetworkError: If the estimator cannot score one of the networks.
        """
        if isinstance(estimator, str):
            estimator = pn.ESTIMATORS[estimator]
        if isinstance(rows, str):
            rows = table.read_rows(rows)
        cached_records = self._load_cache(self._get_cache_path(table, estimator))
        missing_rows = [row for row in rows if row["id"] not in cached_records]
        for input_size in sorted({table.get_input_size(row) for row in missing_rows}):
            same_size_rows = [
                row for row in missing_rows if table.get_input_size(row) == input_size
            ]
            self._score_rows(table, same_size_rows, estimator)
        records = [cached_records[row["id"]] for row in rows]
        if estimator.needs_pilot:
            return records
        # Recomputing the scores keeps the cache valid when only the weights of the signals change.
        return [
            dataclasses.replace(record, score=estimator.combine(record.signals, []))
            for record in records
        ]

    def collect_scores(
        self, table: AccuracyTable, rows: Split | Sequence[Row], estimator: str | pn.Estimator
    ) -> np.ndarray:
        """Return only the scores of `collect_records`."""
        return np.array([record.score for record in self.collect_records(table, rows, estimator)])

    def _get_cache_path(self, table: AccuracyTable, estimator: pn.Estimator) -> Path:
        file_name = f"{table.name}-{estimator.name}-v{estimator.version}-seed{SEED}.jsonl"
        return self.cache_directory / self.data.name / file_name

    def _load_cache(self, path: Path) -> dict[str, ScoreRecord]:
        """Return the records of a cache file by ID. The file is read only once."""
        if path not in self._records_by_path:
            lines = path.read_text().splitlines() if path.exists() else []
            records = [ScoreRecord(**json.loads(line)) for line in lines]
            self._records_by_path[path] = {record.id: record for record in records}
        return self._records_by_path[path]

    def _append_record(self, path: Path, record: ScoreRecord) -> None:
        self._load_cache(path)[record.id] = record
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(json.dumps(dataclasses.asdict(record)) + "\n")

    def _score_rows(
        self, table: AccuracyTable, rows: Sequence[Row], estimator: pn.Estimator
    ) -> None:
        """Score and cache networks that all have the same input size."""
        path = self._get_cache_path(table, estimator)
        # `pn.score` calls back before it requests the next backbone, so there is one entry at most.
        start_times: dict[str, float] = {}

        def build_backbones() -> Iterator[nn.Module]:
            for row in tqdm(rows, desc=path.stem, leave=False, disable=None):
                backbone = table.build_backbone(row)
                start_times[row["id"]] = time.process_time()
                yield backbone

        def store_estimate(estimate: Estimate) -> None:
            row_id, start_time = start_times.popitem()
            record = ScoreRecord(
                id=row_id,
                seconds=time.process_time() - start_time,
                score=estimate.score,
                signals=estimate.signals,
            )
            self._append_record(path, record)

        pn.score(
            build_backbones(),
            self.data,
            image_size=table.image_size,
            input_size=table.get_input_size(rows[0]),
            estimator=estimator,
            seed=SEED,
            pilot=_build_reference_models(table),
            callback=store_estimate,
        )


def _build_reference_models(table: AccuracyTable) -> Iterator[nn.Module]:
    """Build the first networks of the tuning split lazily, because few estimators need them."""
    for row in table.read_rows("tuning")[:REFERENCE_MODEL_COUNT]:
        yield table.build_backbone(row)
