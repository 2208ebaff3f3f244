"""Train the architectures that the ground-truth table lacks, with the default recipe."""

import argparse
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

from benchmarks.accuracy_table import Row, read_csv_rows
from benchmarks.ground_truth.table import (
    ARCHITECTURE_COUNT,
    SECOND_SEED_COUNT,
    SPACES,
    TABLE_PATH,
    append_record,
)
from benchmarks.ground_truth.training import GroundTruthJob, initialize_worker, run_job
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.recipe import Recipe

MAX_DEFAULT_WORKER_COUNT = 8


def list_missing_jobs(families: Sequence[str], rows: Sequence[Row]) -> list[GroundTruthJob]:
    """List the trainings of `families` that are not among `rows`."""
    finished_jobs = {
        GroundTruthJob(family=row["family"], index=int(row["index"]), seed=int(row["seed"]))
        for row in rows
    }
    jobs = [
        GroundTruthJob(family=family, index=index, seed=seed)
        for family in families
        for seed, count in enumerate((ARCHITECTURE_COUNT, SECOND_SEED_COUNT))
        for index in range(count)
    ]
    return [job for job in jobs if job not in finished_jobs]


def create_parser() -> argparse.ArgumentParser:
    """Create the command-line parser."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Imagenette directory")
    parser.add_argument(
        "--families", nargs="+", choices=SPACES, default=list(SPACES), help="families to train"
    )
    parser.add_argument(
        "--workers",
        type=int,
        default=min(MAX_DEFAULT_WORKER_COUNT, os.cpu_count() or 1),
        help="number of parallel trainings",
    )
    parser.add_argument("--table", type=Path, default=TABLE_PATH, help="CSV file to append to")
    parser.add_argument(
        "--checkpoints", type=Path, default=Path("runs/ground_truth"), help="checkpoint directory"
    )
    return parser


def main() -> None:
    """Run the missing trainings, and append each result as soon as it is available."""
    parser = create_parser()
    args = parser.parse_args()
    rows = read_csv_rows(args.table) if args.table.exists() else []
    for row in rows:
        if int(row["recipe_version"]) != Recipe.version:
            parser.error(
                f"{str(args.table)!r} was trained with recipe version {row['recipe_version']}, but"
                f" the current version is {Recipe.version}. Pass a new file with --table."
            )
    splits = Classification().split_dataset(
        open_dataset(args.data), seed=0, used_hashes=UsedImageHashes()
    )
    with ProcessPoolExecutor(
        args.workers, mp_context=multiprocessing.get_context("spawn"), initializer=initialize_worker
    ) as executor:
        futures = [
            executor.submit(run_job, job, splits, args.checkpoints)
            for job in list_missing_jobs(args.families, rows)
        ]
        for future in tqdm(as_completed(futures), total=len(futures)):
            append_record(args.table, future.result())


if __name__ == "__main__":
    main()
