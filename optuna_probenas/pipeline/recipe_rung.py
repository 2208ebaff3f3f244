"""The last rung of successive halving, which selects the recipe for the winning architecture.

Each job changes one hyperparameter of the default recipe, and all changes that help are combined.
Rotations pay off only late, so a short job cannot try them. It tests whether the dataset has no
preferred orientation instead: a model that is trained without them must classify rotated images.
"""

import dataclasses
import math
from collections.abc import Mapping

import optuna

from optuna_probenas.pipeline.cache_keys import compute_recipe_key
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.rungs import create_rung_job, run_rung_jobs
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.worker import prepare_training_worker
from optuna_probenas.schemas.selection import (
    RecipeChoice,
    RecipeRungRecord,
    RungOutcome,
    RungResult,
)
from optuna_probenas.storage.study_attributes import read_recipe_rung, write_recipe_rung
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.utils.deadline import Deadline

DEFAULT_NAME = "default"
# The alternative value of each field of `RecipeChoice`.
ALTERNATIVES = {"learning_rate_factor": 2.0, "distillation_factor": 4.0, "rotates": True}
# A change is selected if its loss is below this multiple of the default recipe's.
MAX_LOSS_RATIO = 0.99
# The same for the loss on rotated images.
MAX_ROTATED_LOSS_RATIO = 1.2
MIN_ROTATION_EPOCHS = 15
# Shorter jobs would compare noise, and longer ones take time from the finalists.
MIN_SAMPLE_COUNT = 3_000
MAX_SAMPLE_COUNT = 9_000
MAX_EPOCH_FRACTION = 0.25
# A small dataset has shorter jobs, but they need a few steps for the recipe to matter.
MIN_SCHEDULE_SAMPLE_COUNT = 256


def run_recipe_rung(
    trial: TrialResult,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    study: optuna.Study,
    deadline: Deadline,
    sample_seconds: float = 0.0,
) -> None:
    """Compare recipes on `trial` and store the choice, unless one is stored or time is too short.

    Args:
        trial: The winner of successive halving.
        spec: Specification of the training.
        context: Shared resources.
        study: Receives the record that `apply_stored_recipe` reads.
        deadline: The time by which all training must end.
        sample_seconds: The time to train `trial` on one sample.
    """
    architecture = load_architecture(trial)
    # The previous model must not initialize a job: it was trained on the holdout images.
    spec = dataclasses.replace(spec, previous_model=None)
    recipe = spec.get_recipe(architecture)
    if not recipe.is_tunable or _read_choice(spec, study) is not None:
        return
    choices = {DEFAULT_NAME: RecipeChoice()}
    choices |= {
        name: RecipeChoice().replace(**{name: value}) for name, value in ALTERNATIVES.items()
    }
    if spec.sources.teacher is None:
        del choices["distillation_factor"]

    rung_seconds = context.policy.recipe_rung_fraction * deadline.get_remaining_seconds()
    timeout = rung_seconds / math.ceil(len(choices) / context.pool.size)
    # Jobs that the timeout shortens would differ in length, so the schedule is planned to fit.
    training_seconds = timeout - context.policy.rung_job_startup_seconds
    fitting_count = training_seconds / sample_seconds if sample_seconds else math.inf
    image_count = spec.training_sample_count - spec.splits.holdout_count
    sample_count = min(MAX_SAMPLE_COUNT, fitting_count)
    epochs = max(1, int(min(MAX_EPOCH_FRACTION * recipe.epochs, sample_count / image_count)))
    if fitting_count < MIN_SAMPLE_COUNT or epochs * image_count < MIN_SCHEDULE_SAMPLE_COUNT:
        return
    worker = prepare_training_worker(spec, context, [architecture], job_count=len(choices))
    timeout *= context.policy.job_time_margin
    jobs = {}
    for name, choice in choices.items():
        job_recipe = dataclasses.replace(recipe.with_choice(choice), epochs=epochs, rotates=False)
        job = create_rung_job(
            architecture, job_recipe, spec, context, worker=worker, timeout=timeout
        )
        jobs[name] = dataclasses.replace(job, rotates_evaluation=choice.rotates)
    outcomes = dict(
        run_rung_jobs(jobs, worker, context, stage="Comparing recipes", n_slots=len(jobs))
    )

    final_epochs: float = recipe.epochs
    if sample_seconds:
        epoch_seconds = spec.training_sample_count * sample_seconds
        final_epochs = min(final_epochs, deadline.get_remaining_seconds() / epoch_seconds)
    record = RecipeRungRecord(
        key=compute_recipe_key(spec),
        trial_number=trial.number,
        outcomes={name: outcomes[name] for name in choices},
        choice=select_recipe(outcomes, is_long=final_epochs >= MIN_ROTATION_EPOCHS),
    )
    write_recipe_rung(study, record)


def select_recipe(outcomes: Mapping[str, RungOutcome], *, is_long: bool) -> RecipeChoice:
    """Combine the changes whose jobs reached a lower loss than that of the default recipe.

    Args:
        outcomes: The outcome of each job, by `DEFAULT_NAME` or the field that it changed.
        is_long: Whether the finalists will train for `MIN_ROTATION_EPOCHS` or more.
    """
    losses = {name: job.loss for name, job in outcomes.items() if isinstance(job, RungResult)}
    max_ratios = dict.fromkeys(ALTERNATIVES, MAX_LOSS_RATIO)
    max_ratios["rotates"] = MAX_ROTATED_LOSS_RATIO if is_long else 0
    changes = {
        name: value
        for name, value in ALTERNATIVES.items()
        if losses.get(name, math.inf) < max_ratios[name] * losses.get(DEFAULT_NAME, 0)
    }
    return RecipeChoice().replace(**changes)


def apply_stored_recipe(spec: TrainingSpec, study: optuna.Study) -> TrainingSpec:
    """Return `spec` with the recipe that `study` has selected for its dataset, if it has one."""
    return dataclasses.replace(spec, recipe_choice=_read_choice(spec, study) or RecipeChoice())


def _read_choice(spec: TrainingSpec, study: optuna.Study) -> RecipeChoice | None:
    record = read_recipe_rung(study)
    if record is None or record.key != compute_recipe_key(spec):
        return None
    return record.choice
