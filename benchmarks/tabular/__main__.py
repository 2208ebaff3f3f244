"""Extend the table of pruned subnetworks, learn the prior from it, or replay searches on it."""

from pathlib import Path

import click

from benchmarks.tabular.dataset import TableDataset
from benchmarks.tabular.fitting import fit_prior
from benchmarks.tabular.networks import draw_promising_networks, remeasure_latencies
from benchmarks.tabular.observations import Observations
from benchmarks.tabular.probes import probe_missing_networks
from benchmarks.tabular.replay import print_replays
from benchmarks.tabular.sensitivity import measure_sensitivities
from benchmarks.tabular.table import SAMPLE_COUNT, TABLE_DIRECTORY, Network
from benchmarks.tabular.training import train_missing_networks
from optuna_probenas.models.pretrained import prior
from optuna_probenas.models.pretrained.space import DEFAULT_BASE_MODELS
from optuna_probenas.utils.process import tune_process_for_training

CACHE_DIRECTORY = Path("runs/tabular")
PRIOR_PATH = Path(prior.__file__).with_name(prior.PRIOR_FILE_NAME)
DATASET_PATH = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    """Prepare the process for any of the commands."""
    tune_process_for_training()


@main.command("draw")
@click.argument("count", type=int)
def draw_networks(count: int) -> None:
    """Add COUNT networks that the prior finds promising, with estimated latencies."""
    first_id = len(Network.read_all(TABLE_DIRECTORY))
    Network.append_all(TABLE_DIRECTORY, list(draw_promising_networks(count, first_id=first_id)))


@main.command("measure")
def measure_networks() -> None:
    """Measure the latencies of all networks on this machine."""
    networks = remeasure_latencies(Network.read_all(TABLE_DIRECTORY))
    (TABLE_DIRECTORY / Network.file_name).unlink()
    Network.append_all(TABLE_DIRECTORY, networks)


@main.command("train")
@click.argument("data", type=DATASET_PATH)
@click.option("--seed", default=0, show_default=True)
@click.option("--samples", default=SAMPLE_COUNT, show_default=True)
@click.option("--start", default=0, show_default=True, help="ID of the first network.")
@click.option("--step", default=1, show_default=True, help="Interval between the IDs.")
@click.option("--device", default="cpu", show_default=True)
def train_networks(
    data: Path, *, seed: int, samples: int, start: int, step: int, device: str
) -> None:
    """Probe and train the networks that have no result on DATA yet."""
    dataset = TableDataset(path=data, cache_directory=CACHE_DIRECTORY / data.name, device=device)
    networks = Network.read_all(TABLE_DIRECTORY)[start::step]
    probe_missing_networks(dataset, networks, TABLE_DIRECTORY)
    train_missing_networks(dataset, networks, TABLE_DIRECTORY, seed=seed, sample_count=samples)


@main.command("fit")
@click.option("--data", type=DATASET_PATH, help="Measure the sensitivities again on this dataset.")
def write_prior(data: Path | None) -> None:
    """Fit the prior to the whole table, and write it into the package."""
    sensitivities = prior.load_prior().sensitivities
    if data is not None:
        dataset = TableDataset(path=data, cache_directory=CACHE_DIRECTORY / data.name)
        sensitivities = {name: measure_sensitivities(dataset, name) for name in DEFAULT_BASE_MODELS}
    fitted = fit_prior(Observations.read(TABLE_DIRECTORY, sensitivities), sensitivities)
    PRIOR_PATH.write_text(fitted.model_dump_json(indent=1) + "\n")


@main.command("replay")
def replay_table() -> None:
    """Print how well the probes and the prior rank and search, on left-out datasets."""
    print_replays(Observations.read(TABLE_DIRECTORY, prior.load_prior().sensitivities))


if __name__ == "__main__":
    main()
