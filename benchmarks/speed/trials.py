"""Duration of single trials through the Python API, on one thread."""

import contextlib
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean, median

import optuna
from optuna.samplers import RandomSampler

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.baseline import use_pytorch_defaults
from benchmarks.speed.baseline_scans import ScanFunction, create_scan_inputs, select_fastest_scan
from benchmarks.speed.config import SPACE_CLASSES, SpeedConfig
from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.estimators.scorer import DEFAULT_IMAGE_SIZE
from optuna_probenas.models.mamba.architecture import MambaArchitecture
from optuna_probenas.ops.scan.sequential import sequential_scan
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import read_trial_result

# Column labels by the name of the stage. Trials store all stages but the first and the last.
STAGE_LABELS = {
    "sampling": "Sampling",
    "building": "Building",
    "counting": "Counting",
    "export": "Export",
    "timing": "Benchmark",
    "probes": "Scoring",
    "storage": "Storage",
}
TRIAL_COUNT = 8
# The warm-up trial of a patch-based space. A hybrid Mamba uses both the scan and attention.
WARMUP_PARAMS = {"patch_size": 16, "block_type": "hybrid"}
OVERHEAD_TRIAL_COUNT = 20
UNSATISFIABLE_LIMITS = {"macs": 1}
SHORT_STUDY_TRIAL_COUNT = 200
LONG_STUDY_TRIAL_COUNT = 2000
# The overhead at a trial count is the median over this many preceding trials.
OVERHEAD_WINDOW_TRIAL_COUNT = 50

type StageSeconds = Mapping[str, float]


def benchmark_trials(config: SpeedConfig) -> None:
    """Compare the stages of a trial with those of the PyTorch baseline."""
    rows = (row for name in SPACE_CLASSES for row in _compare_with_baseline(name, config))
    header = ["Space", *STAGE_LABELS.values(), "Total", "Speedup"]
    print_table("Mean seconds per trial", header, rows)


def benchmark_trial_overhead(config: SpeedConfig) -> None:
    """Measure trials that are not evaluated, including Optuna's own sampling and storage."""
    header = [
        "Space",
        "Infeasible, in memory",
        "Infeasible, SQLite",
        "Duplicate, in memory",
        "Duplicate, SQLite",
    ]
    rows = (_measure_overhead_row(name, config) for name in SPACE_CLASSES)
    print_table("Milliseconds per trial that is not evaluated", header, rows)
    _print_overhead_growth(config)


def measure_trial(study: optuna.Study, objective: pn.Objective) -> StageSeconds:
    """Run one trial, and return the duration of each stage. A skipped stage takes 0 seconds."""
    start_time = time.perf_counter()
    trial = study.ask()
    objective.space.suggest(trial)
    sampling_seconds = time.perf_counter() - start_time
    frozen_trial = study.tell(trial, objective(trial))
    total_seconds = time.perf_counter() - start_time

    stage_seconds = defaultdict(float, read_trial_result(frozen_trial).measurements.stage_seconds)
    stage_seconds["sampling"] = sampling_seconds
    stage_seconds["storage"] = total_seconds - sum(stage_seconds.values())
    return stage_seconds


@contextlib.contextmanager
def open_sqlite_study(objective: pn.Objective, seed: int) -> Iterator[optuna.Study]:
    """Create a temporary study with the storage of a search and a random sampler."""
    with (
        tempfile.TemporaryDirectory() as directory,
        RunDirectory(Path(directory)).open_study(objective.directions) as (study, _),
        warnings.catch_warnings(),
    ):
        # `Study.ask` warns that it records no heartbeats, which these short trials do not need.
        warnings.filterwarnings("ignore", message="Heartbeat of storage")
        study.sampler = RandomSampler(seed)
        yield study


def _compare_with_baseline(space_name: str, config: SpeedConfig) -> list[list[str]]:
    """Alternate between both sides on the same architectures, and return a row for each side."""
    objective = pn.Objective(SPACE_CLASSES[space_name](), config.data, device="cpu")
    trials = []
    baseline_trials = []
    with (
        open_sqlite_study(objective, config.seed) as study,
        open_sqlite_study(objective, config.seed) as baseline_study,
    ):
        if "patch_size" in objective.space.values:
            study.enqueue_trial(WARMUP_PARAMS)
            baseline_study.enqueue_trial(WARMUP_PARAMS)
        for _ in range(1 + config.scale_count(TRIAL_COUNT)):
            trials.append(measure_trial(study, objective))
            architecture = load_architecture(read_trial_result(study.trials[-1]))
            with use_pytorch_defaults(_select_baseline_scan(architecture)):
                baseline_trials.append(measure_trial(baseline_study, objective))

    # The first trial of each side is a warm-up, which loads its libraries.
    means = _compute_stage_means(trials[1:])
    baseline_means = _compute_stage_means(baseline_trials[1:])
    speedup = sum(baseline_means) / sum(means)
    return [
        [f"{space_name}, baseline", *_format_with_total(baseline_means), ""],
        [f"{space_name}, probenas", *_format_with_total(means), f"**{speedup:.1f}x**"],
    ]


def _select_baseline_scan(architecture: pn.Architecture) -> ScanFunction:
    """Select the faster baseline scan for the shapes that scoring `architecture` uses."""
    if not isinstance(architecture, MambaArchitecture) or not architecture.scan_directions:
        return sequential_scan
    inputs = create_scan_inputs(
        batch_size=len(PROBING_TASKS) * ProbingBudget().examples,
        length=(DEFAULT_IMAGE_SIZE // architecture.patch_size) ** 2,
        groups=architecture.scan_directions,
        channels=int(architecture.hidden_dim * architecture.expansion),
        state_dim=architecture.state_dim,
    )
    return select_fastest_scan(inputs)


def _compute_stage_means(trials: list[StageSeconds]) -> list[float]:
    return [fmean(trial[stage] for trial in trials) for stage in STAGE_LABELS]


def _format_with_total(stage_means: list[float]) -> list[str]:
    return [f"{seconds:.2f}" for seconds in (*stage_means, sum(stage_means))]


def _measure_overhead_row(space_name: str, config: SpeedConfig) -> list[str]:
    space_class = SPACE_CLASSES[space_name]
    infeasible_objective = pn.Objective(space_class(), config.data, limits=UNSATISFIABLE_LIMITS)
    duplicate_objective = pn.Objective(space_class(), config.data, estimator="params")
    trial = optuna.create_study(sampler=RandomSampler(config.seed)).ask()
    space_class().suggest(trial)
    durations_ms = [
        *_measure_overhead_ms(infeasible_objective, seed=config.seed),
        *_measure_overhead_ms(duplicate_objective, seed=config.seed, fixed_params=trial.params),
    ]
    return [space_name, *(f"{duration_ms:.1f}" for duration_ms in durations_ms)]


def _measure_overhead_ms(
    objective: pn.Objective, *, seed: int, fixed_params: dict[str, object] | None = None
) -> list[float]:
    """Return the median trial duration in memory and in SQLite, after one warm-up trial each."""
    trial_count = 1 + OVERHEAD_TRIAL_COUNT
    in_memory_study = optuna.create_study(
        directions=objective.directions, sampler=RandomSampler(seed)
    )
    medians_ms = []
    with open_sqlite_study(objective, seed) as sqlite_study:
        for study in (in_memory_study, sqlite_study):
            if fixed_params is not None:
                for _ in range(trial_count):
                    study.enqueue_trial(fixed_params)
            medians_ms.append(median(_measure_durations_ms(study, objective, trial_count)[1:]))
    return medians_ms


def _print_overhead_growth(config: SpeedConfig) -> None:
    objective = pn.Objective(pn.CNNSpace(), config.data, limits=UNSATISFIABLE_LIMITS)
    with open_sqlite_study(objective, config.seed) as study:
        durations_ms = _measure_durations_ms(study, objective, LONG_STUDY_TRIAL_COUNT)
    early_ms = median(durations_ms[:SHORT_STUDY_TRIAL_COUNT][-OVERHEAD_WINDOW_TRIAL_COUNT:])
    late_ms = median(durations_ms[-OVERHEAD_WINDOW_TRIAL_COUNT:])
    header = [
        f"After {SHORT_STUDY_TRIAL_COUNT:,} trials",
        f"After {LONG_STUDY_TRIAL_COUNT:,} trials",
        "Ratio",
    ]
    row = [f"{early_ms:.1f}", f"{late_ms:.1f}", f"{late_ms / early_ms:.2f}x"]
    print_table("Milliseconds of overhead per trial, in SQLite", header, [row])


def _measure_durations_ms(
    study: optuna.Study, objective: pn.Objective, trial_count: int
) -> list[float]:
    return [1000 * sum(measure_trial(study, objective).values()) for _ in range(trial_count)]
