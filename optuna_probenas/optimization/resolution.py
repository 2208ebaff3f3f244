"""Validation of a `SearchConfig`, and its resolution into a `ResolvedSearch`."""

import functools

import optuna

from optuna_probenas.data.input_shape import (
    InputShapePolicy,
    compute_resolution,
    parse_input_shape,
)
from optuna_probenas.data.search_subset import (
    SearchSubset,
    draw_search_subset,
    open_dataset_for_search,
    restore_search_subset,
)
from optuna_probenas.data.source import open_dataset
from optuna_probenas.estimators.base import EstimatorFactory, SearchContext
from optuna_probenas.estimators.default import DEFAULT_ESTIMATOR
from optuna_probenas.estimators.linear_probe.pooled import MAX_LINEAR_PROBE_IMAGES
from optuna_probenas.estimators.probe_data import ProbeData
from optuna_probenas.estimators.registry import create_linear_probe, resolve_estimator
from optuna_probenas.estimators.scorer import (
    DEFAULT_IMAGE_SIZE,
    PROBING_SUBSET_SIZE,
    Scorer,
    build_reference_models,
)
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.constraints import validate_limits, validate_objectives
from optuna_probenas.hardware.target import resolve_target
from optuna_probenas.models.pretrained.space import get_base_models
from optuna_probenas.models.shape_support import requires_square_input
from optuna_probenas.models.space import Space
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.storage.study_attributes import read_search_subset
from optuna_probenas.storage.study_record import (
    has_study_record,
    read_study_record,
    validate_resumable,
)
from optuna_probenas.tasks.registry import infer_task
from optuna_probenas.training.teacher import resolve_teacher_location
from optuna_probenas.utils.devices import resolve_device
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress


def resolve_search(
    config: SearchConfig,
    *,
    subset: SearchSubset | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ResolvedSearch:
    """Validate `config`, read the search's images, connect to the target and download weights.

    Args:
        config: The arguments. Its `space` must be a `Space`, and not a name.
        subset: The images to score on. By default they are drawn from `config.data`.
        progress: Receives the progress of reading annotations.

    Raises:
        ProbeNASError: If an argument is invalid, the target is unreachable, or the weights of a
            base model cannot be downloaded.
    """
    objectives = validate_objectives(config.objectives)
    limits = validate_limits(config.limits)
    target = resolve_target(config.target)
    shape = None if config.input_shape is None else parse_input_shape(config.input_shape)
    space = _restrict_resolution(config, shape)
    estimator: EstimatorFactory = resolve_estimator(config.estimator)
    teacher = resolve_teacher_location(config.teacher)
    device = resolve_device(config.device)

    stem_space = space.with_pretrained_stem() if config.adds_pretrained_stem else space
    is_default_estimator = estimator is DEFAULT_ESTIMATOR
    subset_size = PROBING_SUBSET_SIZE
    image_count = subset_size.image_count
    if is_default_estimator and stem_space.base_models:
        image_count = MAX_LINEAR_PROBE_IMAGES
    dataset = open_dataset_for_search(
        config.data, seed=config.seed, image_count=image_count, task=config.task
    )
    task = infer_task(dataset, progress=progress)
    if task.supports_distillation:  # A neck needs finer feature maps than a stem's tokens.
        space = stem_space
    if is_default_estimator and space.base_models:
        estimator = create_linear_probe(task, teacher)
        subset_size = estimator.get_subset_size(space)
        if config.max_probe_images is not None:
            class_count = config.max_probe_images // subset_size.images_per_class
            subset_size = subset_size._replace(
                class_count=min(subset_size.class_count, class_count)
            )
    if subset is None:
        subset = draw_search_subset(dataset, subset_size, seed=config.seed)

    space = task.adapt_space(space, subset)
    context = SearchContext(
        space=space,
        task=task,
        source=config.data,
        data=ProbeData(subset, DEFAULT_IMAGE_SIZE, config.seed, device),
        input_shape_policy=_select_shape_policy(space, subset, shape),
        directory=config.run_directory.path,
    )
    scorer = Scorer(
        estimator.bind(context),
        context.data,
        functools.partial(build_reference_models, space, config.seed),
    )
    target_record = target.describe()
    return ResolvedSearch(
        space=space,
        base_model_hashes=download_weights(space),
        task=task,
        input_shape_policy=context.input_shape_policy,
        scorer=scorer,
        target=target,
        target_record=target_record,
        objectives=objectives,
        limits=limits,
        teacher=teacher,
    )


def resolve_for_study(
    config: SearchConfig, study: optuna.Study, resolved: ResolvedSearch
) -> ResolvedSearch:
    """Adopt the choices that an existing study made and that the user did not specify.

    These are its images, whether its space was widened, and the settings of its estimator.

    Args:
        config: The arguments that `resolved` was created from.
        study: The study to resume. If it is new, `resolved` is returned unchanged.
        resolved: The settings that a new study would get.

    Raises:
        CannotResumeError: If the study has a format that cannot be resumed.
    """
    if not has_study_record(study):
        return resolved
    validate_resumable(study)
    stored = read_study_record(study)
    subset_record = read_search_subset(study)
    if resolved.record.subset_digest != stored.subset_digest and subset_record is not None:
        subset = restore_search_subset(
            open_dataset(config.data, task=config.task),
            subset_record,
            side=resolved.scorer.data.images.pixels.shape[-1],
            digest=stored.subset_digest,
        )
        if subset is not None:
            resolved = resolve_search(config, subset=subset)
    if not resolved.has_space(stored.space):
        widened = resolved.with_widened_space()
        if widened.has_space(stored.space):
            resolved = widened
    estimator = resolved.scorer.estimator.restore_settings(stored.estimator.to_dict())
    return resolved.with_estimator(estimator)


def download_weights(space: Space) -> dict[str, str]:
    """Download the base models of `space`, and return the SHA-256 of their weights by name."""
    hashes = {}
    for name, base_model in get_base_models(space).items():
        base_model.download_weights()
        hashes[name] = base_model.compute_sha256()
    return hashes


def _restrict_resolution(config: SearchConfig, shape: Shape | None) -> Space:
    """Return the search space with the resolutions that `config` or a fixed `shape` selects."""
    space = config.space
    if not isinstance(space, Space):
        raise ProbeNASError(f"space must be a Space, such as CNNSpace(), but got {space!r}.")
    if config.resolution is not None and shape is not None:
        raise ProbeNASError(
            "Pass resolution or input_shape, not both: an input shape determines the resolution."
        )
    if config.resolution is not None:
        return space.with_resolution(config.resolution)
    if shape is not None and space.has_resolution():
        return space.with_resolution(compute_resolution(shape))
    return space


def _select_shape_policy(
    space: Space, subset: SearchSubset, shape: Shape | None
) -> InputShapePolicy:
    """Use the fixed `shape`, or else the images' aspect ratio if `space` supports it."""
    if shape is not None:
        return InputShapePolicy(shape=shape)
    policy = InputShapePolicy(aspect_ratio=subset.aspect_ratio)
    return InputShapePolicy() if requires_square_input(space, policy) else policy
