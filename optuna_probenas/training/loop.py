"""The training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from optuna_probenas.exceptions import UnsupportedNetworkError
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.crops import get_crop_fraction
from optuna_probenas.training.history import EpochResult, TrainingProgress, find_best_epoch
from optuna_probenas.training.sampling import compute_sampling_weights, sample_indices
from optuna_probenas.training.schedule import Schedule
from optuna_probenas.training.step import TrainingStep
from optuna_probenas.training.thread_tuning import ThreadCountTuner
from optuna_probenas.training.validation import compute_outputs, evaluate_model
from optuna_probenas.utils.deadline import Stopwatch
from optuna_probenas.utils.process import release_freed_memory
from optuna_probenas.utils.threads import get_usable_thread_count, use_threads

CHECKPOINT_INTERVAL_SECONDS = 5.0
MIN_STEPS_PER_EPOCH = 2

type TrainingCallback = Callable[[TrainingProgress], object]


@torch.inference_mode(False)
@torch.enable_grad()
def train_network(
    model: nn.Module,
    config: TrainingConfig,
    *,
    on_progress: TrainingCallback | None = None,
    keep_last_weights: bool = False,
) -> list[EpochResult]:
    """Train `model` in place, and leave it on the CPU in eval mode.

    Training resumes from `config.checkpoint_path` if that file exists. Each epoch has its own
    seed, so a resumed run ends with the same weights as an uninterrupted one.

    Args:
        model: A model from `config.task.build_model`.
        config: The data, the recipe and the deadline.
        on_progress: Called at the start, after each step and after each epoch.
        keep_last_weights: Whether to keep the weights of the last epoch, and report its metrics
            after the head is calibrated. By default, those of the best epoch are restored.

    Returns:
        The result of each epoch. The last one always has validation metrics.

    Raises:
        UnsupportedNetworkError: If the loss is not finite.
    """
    loop = _TrainingLoop(
        model, config, on_progress=on_progress, keep_last_weights=keep_last_weights
    )
    history = loop.run()
    model.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return history


@dataclass(frozen=True, kw_only=True)
class _EpochSummary:
    """The outcome of an epoch's steps. `input_shape` is that of its last step."""

    loss: float
    step_fraction: float
    input_shape: Shape


class _TrainingLoop:
    """The state of one call of `train_network`."""

    def __init__(
        self,
        model: nn.Module,
        config: TrainingConfig,
        *,
        on_progress: TrainingCallback | None,
        keep_last_weights: bool,
    ) -> None:
        self._model = model
        self._config = config
        self._on_progress = on_progress
        self._keep_last_weights = keep_last_weights
        self._step = TrainingStep(
            model,
            task=config.task,
            images=config.training_images,
            recipe=config.recipe,
            device=config.device,
            input_shape=config.validation_images.shape,
            teacher_embeddings=config.teacher_embeddings,
            crop_bank=config.crop_bank,
            # The jobs of successive halving are compared, so each one is fully initialized.
            deadline=None if keep_last_weights else config.deadline,
        )
        # Initialization has a higher peak memory than a step, and the heap would stay that large.
        release_freed_memory()

        self._state = TrainingState(module=self._step.criterion, optimizers=self._step.optimizers)
        if config.checkpoint_path is not None and config.checkpoint_path.exists():
            load_checkpoint(self._state, config.checkpoint_path)
        history = self._state.history

        batch_count = round(len(config.training_images) / config.recipe.batch_size)
        self._steps_per_epoch = max(MIN_STEPS_PER_EPOCH, batch_count)
        self._sampling_weights = compute_sampling_weights(config)
        self._schedule = Schedule(
            config.recipe,
            steps_per_epoch=self._steps_per_epoch,
            deadline=config.deadline,
            progress=history[-1].progress if history else 0.0,
        )
        self._thread_tuner = ThreadCountTuner(
            get_usable_thread_count(), clock=config.deadline.clock
        )
        self._checkpoint_stopwatch = Stopwatch.start(clock=config.deadline.clock)

    def run(self) -> list[EpochResult]:
        """Train until the schedule is finished, and return the result of each epoch."""
        self._report_progress()
        while not self._schedule.is_finished:
            summary = self.train_one_epoch()
            if self._keep_last_weights and self._schedule.is_finished:
                # Otherwise the loss would mostly compare how confident the models have become.
                self._calibrate_head()
            metrics = self.validate() if self._should_validate(summary) else None
            self._record_epoch(summary, metrics)
            self.save_checkpoint()
            self._report_progress()
        if not self._keep_last_weights:
            self._model.load_state_dict(self._state.best_weights)
            self._calibrate_head()
        return self._state.history

    def train_one_epoch(self) -> _EpochSummary:
        """Run the steps of the next epoch. It ends early if the schedule finishes."""
        recipe = self._config.recipe
        epoch = len(self._state.history)
        rng = np.random.default_rng([recipe.seed, epoch])
        self._step.criterion.dropout = recipe.get_dropout(epoch)
        sample_count = self._steps_per_epoch * recipe.batch_size
        indices = sample_indices(self._sampling_weights, sample_count, rng)

        losses = []
        for batch in indices.reshape(self._steps_per_epoch, recipe.batch_size):
            progress = self._schedule.next_step_midpoint
            shape = recipe.get_input_shape(
                progress, self._config.validation_images.shape, self._config.side_multiple
            )
            epochs = self._schedule.estimate_epochs()
            rate = recipe.get_learning_rate(progress) * recipe.get_short_training_factor(
                epochs=epochs, sample_count=epochs * sample_count
            )
            with self._thread_tuner.run_step():
                loss = self._step.run(
                    batch,
                    input_shape=shape,
                    learning_rate=rate,
                    rng=rng,
                    crop_fraction=get_crop_fraction(epochs),
                )
            losses.append(loss)
            self._schedule.advance()
            step_fraction = len(losses) / self._steps_per_epoch
            self._report_progress(step_fraction)
            if self._schedule.is_finished:
                break

        mean_loss = torch.stack(losses).mean().item()
        if not math.isfinite(mean_loss):
            raise UnsupportedNetworkError(
                f"Training diverged in epoch {epoch + 1}: loss={mean_loss}."
            )
        return _EpochSummary(loss=mean_loss, step_fraction=step_fraction, input_shape=shape)

    def validate(self) -> Metrics:
        """Evaluate the current weights on the validation set."""
        config = self._config
        with use_threads(self._thread_tuner.best_thread_count):
            return evaluate_model(
                self._model,
                config.task,
                config.validation_images,
                batch_size=config.recipe.batch_size,
            )

    def save_checkpoint(self) -> None:
        """Write a checkpoint if training is finished or the last one is old enough."""
        if self._config.checkpoint_path is None:
            return
        is_due = self._checkpoint_stopwatch.get_elapsed_seconds() > CHECKPOINT_INTERVAL_SECONDS
        if is_due or self._schedule.is_finished:
            save_checkpoint(self._state, self._config.checkpoint_path)
            self._checkpoint_stopwatch = Stopwatch.start(clock=self._config.deadline.clock)

    def _should_validate(self, summary: _EpochSummary) -> bool:
        """Return whether the epoch can be the one whose weights are kept."""
        if self._schedule.is_finished:
            return True
        if self._keep_last_weights or not self._config.recipe.selects_best_epoch:
            return False
        return summary.input_shape == self._config.validation_images.shape

    def _record_epoch(self, summary: _EpochSummary, metrics: Metrics | None) -> None:
        """Append the epoch to the history, and copy its weights if they are the best so far."""
        history = self._state.history
        history.append(
            EpochResult(
                progress=self._schedule.progress,
                step_fraction=summary.step_fraction,
                loss=summary.loss,
                validation_metric=None if metrics is None else metrics.selection_metric,
                validation_loss=None if metrics is None else metrics.loss,
            )
        )
        if metrics is None or self._keep_last_weights:
            return
        if find_best_epoch(history) == len(history) - 1:
            weights = self._model.state_dict()
            self._state.best_weights = {name: tensor.clone() for name, tensor in weights.items()}

    def _calibrate_head(self) -> None:
        config = self._config
        images = config.validation_images
        with use_threads(self._thread_tuner.best_thread_count):
            outputs = compute_outputs(
                self._model, config.task, images, batch_size=config.recipe.batch_size
            )
            self._step.criterion.task.calibrate_head(outputs, images.targets)

    def _report_progress(self, step_fraction: float = 0.0) -> None:
        if self._on_progress is not None:
            self._on_progress(
                TrainingProgress(
                    history=self._state.history,
                    step_fraction=step_fraction,
                    progress=self._schedule.progress,
                )
            )
