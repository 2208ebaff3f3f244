"""The supernet of one search: trained once, stored in a file, and evaluated path by path."""

import dataclasses
import functools
import math
import threading
from pathlib import Path

from optuna_probenas.data.image_cache import (
    ImageCache,
    build_evaluation_cache,
    build_training_cache,
)
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.data.splits import Splits
from optuna_probenas.estimators.base import Candidate, SearchContext, Signals
from optuna_probenas.estimators.supernet.paths import PathSpace
from optuna_probenas.estimators.supernet.training import SupernetClassifier, train_supernet
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.cnn.network import CNN
from optuna_probenas.models.cnn.space import CNNSpace
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.tensor_files import read_tensors, serialize_tensors
from optuna_probenas.training.validation import evaluate_model
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.file_locks import acquire_exclusive_lock
from optuna_probenas.utils.files import write_atomically
from optuna_probenas.utils.hashing import hash_bytes, hash_json
from optuna_probenas.utils.progress import (
    ProgressCallback,
    ProgressEvent,
    ProgressTracker,
    ignore_progress,
)

VERSION = 2
MAX_TRAINING_IMAGES = 10_000
MAX_VALIDATION_IMAGES = 500
MAX_VALIDATION_BATCH_SIZE = 100

_evaluation_lock = threading.Lock()  # A supernet has one set of active paths for all threads.


class SupernetEvaluator:
    """Trains a search's supernet, and evaluates candidates with its weights.

    A pickle omits the weights, which a worker reads from `weights_path`.

    Args:
        context: The search.
        directory: Where the weights and the checkpoint are stored.
        epochs: Number of training epochs. With None, the recipe's default.
        greedy: Whether to sample paths greedily, instead of by path dropout.

    Attributes:
        settings: The options that the study stores.
        used_image_hashes: Hashes of the supernet's training and validation images.
        weights_path: File of the trained weights. Its name is a hash of all that they depend on.

    Raises:
        ProbeNASError: Unless the search classifies labeled images with `CNNSpace`.
    """

    def __init__(
        self, context: SearchContext, directory: Path, *, epochs: int | None, greedy: bool
    ) -> None:
        space = context.space
        is_supported = context.task.supports_supernet and context.source is not None
        if type(space) is not CNNSpace or not is_supported:
            raise ProbeNASError(
                "The one-shot estimator needs the CNN space and labeled images to classify."
            )
        splits = _split_dataset(context)
        self._training_samples = splits.training
        self._validation_samples = splits.validation
        self._intensity_range = splits.intensity_range
        self._path_space = PathSpace(space, context.input_shape_policy)
        self._greedy = greedy
        self._device = context.data.device
        self._task = dataclasses.replace(context.task, num_classes=len(splits.labels))
        self._recipe = self._task.get_recipe(
            fine_tuning=False,
            image_count=len(splits.training),
            epochs=epochs,
            seed=context.data.seed,
        )
        self.used_image_hashes = [
            sample.image_hash for sample in (*splits.training, *splits.validation)
        ]
        self.settings: dict[str, str | int] = {
            "epochs": self._recipe.epochs,
            "greedy": greedy,
            "labelled_photos": splits.compute_digest(),
        }
        cache_key = hash_json(
            VERSION,
            space.values,
            self.settings,
            self._recipe.to_dict(),
            context.input_shape_policy.to_dict(),
        )
        self.weights_path = (directory / f"{cache_key}.safetensors").absolute()
        self._loaded: tuple[SupernetClassifier, ImageCache] | None = None

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"_loaded": None}
        if self.weights_path.exists():
            state["_training_samples"] = []
        return state

    def ensure_trained(
        self, deadline: Deadline, progress: ProgressCallback = ignore_progress
    ) -> str:
        """Train the supernet, or resume its training, unless `weights_path` exists.

        Returns:
            A hash that identifies the trained weights.

        Raises:
            ProbeNASError: If `deadline` expires first. The checkpoint is kept.
        """
        if not self.weights_path.exists():
            with acquire_exclusive_lock(self.weights_path.with_suffix(".lock")):
                if not self.weights_path.exists():  # The previous holder may have finished it.
                    self._train(deadline, progress)
        _, metadata = read_tensors(self.weights_path)
        return metadata["digest"]

    def measure(self, candidate: Candidate) -> Signals:
        """Evaluate the candidate's path on the validation images, with the inherited weights."""
        assert isinstance(candidate.backbone, CNN)
        with _evaluation_lock:
            if self._loaded is None:
                self._loaded = self._load_model_and_images()
            model, images = self._loaded
            model.to(candidate.data.device)
            model.backbone.activate([candidate.backbone.architecture])
            # Batch norm uses batch statistics, so the last batch must not be much smaller.
            batch_count = math.ceil(len(images) / MAX_VALIDATION_BATCH_SIZE)
            batch_size = math.ceil(len(images) / batch_count)
            metrics = evaluate_model(model, self._task, images, batch_size=batch_size)
        return {"inherited_accuracy": metrics.selection_metric, "inherited_loss": metrics.loss}

    def _load_model_and_images(self) -> tuple[SupernetClassifier, ImageCache]:
        """Load the trained supernet, and decode the validation images."""
        self.ensure_trained(Deadline.never())
        model = self._build_model()
        state_dict, _ = read_tensors(self.weights_path)
        model.load_state_dict(state_dict)
        images = build_evaluation_cache(self._validation_samples, self._create_preprocessor(model))
        return model, images

    def _train(self, deadline: Deadline, progress: ProgressCallback) -> None:
        """Train the supernet from its checkpoint or from scratch, and write `weights_path`."""
        model = self._build_model()
        preprocessor = self._create_preprocessor(model)
        checkpoint_path = self.weights_path.with_suffix(".checkpoint")
        training_images = build_training_cache(
            self._training_samples,
            preprocessor,
            path=self.weights_path.with_suffix(".photos"),
            progress=progress,
        )
        validation_images = build_evaluation_cache(
            self._validation_samples, preprocessor, progress=progress
        )
        config = TrainingConfig(
            task=self._task,
            recipe=self._recipe,
            training_images=training_images,
            validation_images=validation_images,
            device=self._device,
            checkpoint_path=checkpoint_path,
        )
        event = ProgressEvent(stage="Training the supernet", total=1)
        with training_images, ProgressTracker(progress, event) as tracker:
            train_supernet(model, config, functools.partial(_report_progress, tracker, deadline))
        metadata = {"digest": hash_bytes(model.head.weight.detach().numpy())}
        write_atomically(self.weights_path, serialize_tensors(model.state_dict(), metadata))
        checkpoint_path.unlink()

    def _create_preprocessor(self, model: SupernetClassifier) -> Preprocessor:
        height, width = model.backbone.largest.input_shape
        return Preprocessor(height, width, intensity_range=self._intensity_range)

    def _build_model(self) -> SupernetClassifier:
        return SupernetClassifier(
            self._path_space, self._task.num_classes, greedy=self._greedy, seed=self._recipe.seed
        )


def _split_dataset(context: SearchContext) -> Splits:
    """Split the dataset as `train` does, and limit the training and validation sets."""
    used_hashes = UsedImageHashes(
        searched=frozenset(context.data.images.resized_pixel_hashes),
        resize_mode=context.input_shape_policy.resize_mode,
    )
    dataset = open_dataset(context.source, task=context.task.name)
    splits = context.task.split_dataset(dataset, seed=context.data.seed, used_hashes=used_hashes)
    # Sorting by hash mixes the classes, which batch statistics require.
    validation = sorted(splits.validation, key=lambda sample: sample.image_hash)
    return dataclasses.replace(
        splits,
        training=splits.training[:MAX_TRAINING_IMAGES],
        validation=validation[:MAX_VALIDATION_IMAGES],
    )


def _report_progress(tracker: ProgressTracker, deadline: Deadline, fraction: float) -> None:
    """Emit a progress event, and stop the training if `deadline` has expired."""
    tracker.update(completed=fraction)
    if deadline.is_expired():
        raise ProbeNASError(
            f"The time budget ran out with the supernet {fraction:.0%} trained."
            " The same command resumes the training."
        )
