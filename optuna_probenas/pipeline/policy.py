"""The tuned values that divide a time limit between the stages of the pipeline."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BudgetPolicy:
    """The parameters of the time budget of `run` and `train`.

    The *total time* is what remains of the time limit once the dataset has been read, without
    the safety margin and the time for the report.

    Attributes:
        safety_margin_fraction: Fraction of the time limit that no stage may use.
        report_seconds: Time reserved for writing the report.
        min_total_seconds: Lower bound on the total time, so that a search that starts late can
            still find a feasible trial.
        initial_search_fraction: Fraction of the remaining time for the first search phase.
        large_dataset_search_fraction: Replaces `initial_search_fraction` before successive halving
            on a large dataset, where training makes better use of the time.
        large_dataset_image_count: Number of training images above which a dataset is large.
        min_initial_search_seconds: Lower bound on the first search phase.
        min_scored_trial_count: Number of scored candidates below which a search is too short.
        extended_search_fraction: Fraction of the remaining time until which such a search goes on.
        first_trial_margin: Factor on the forecast duration of one trial. A search that starts late
            gets this long, so that it does not end without a model.
        max_search_fraction: Fraction of the total time for all search phases together.
        search_increment_fraction: Fraction of the total time that makes one search increment: the
            extension of a search without a feasible trial, and the reserve after any other.
        min_search_increments: Number of spare increments below which the search is not extended.
        speed_test_fraction: Fraction of the total time for measuring the training speed.
        min_speed_test_seconds: Lower bound on the timeout of that measurement.
        training_time_margin: Factor on the predicted training time of the finalists.
        min_halving_fraction: Minimum fraction of the remaining time for successive halving.
        rung_epoch_fractions: Epochs of a job in each rung, as a fraction of a full training.
        first_rung_fraction: Fraction of the successive halving time for the first rung.
        rung_job_startup_seconds: Time that a rung job needs before its first step.
        default_candidate_count: Number of candidates in the first rung without a time limit. With
            a time limit, at most this many are guaranteed a time slot.
        max_candidate_count: Maximum number of candidates in the first rung.
        promotion_fraction: Fraction of the first rung that is promoted to the second.
        recipe_rung_fraction: Fraction of the time after the second rung for comparing recipes.
        teacher_fraction: Fraction of the time limit for computing teacher embeddings.
        min_teacher_coverage: Minimum number of images that the teacher must have time for, as a
            fraction of the labeled training images. Below it, distillation is disabled.
        min_high_resolution_coverage: Minimum fraction of the images that the teacher must have
            time for at high resolution. Below it, the teacher runs at low resolution.
        crop_teacher_fraction: Fraction of the time limit for the second teacher's embeddings.
        min_finalist_count: Number of finalists that are trained even without sufficient time.
        finalist_setup_sample_count: Cost of initializing and validating a finalist, in training
            samples.
        first_finalist_fraction: Fraction of the training time for the first finalist, if all
            finalists share one worker.
        job_time_margin: Factor on the predicted duration of one job, wherever an underestimate
            would leave a model undertrained.
        deployment_export_count: Cost of exporting, counting and quantizing a trained model, in
            exports of the search.
        quantization_pass_count: Number of inference passes over the calibration images and over
            the validation set during deployment.
        model_load_fraction: Time to load an exported model, as a fraction of its export time.
        overrun_tolerance_fraction: Fraction of the time limit by which a forecast must exceed it
            before that is reported.
        inference_efficiency: MACs per second of a model's inference, as a fraction of those of a
            matrix multiplication.
        macs_per_pixel: Cost of resizing and normalizing an input pixel, in MACs of a model.
        teacher_macs: MACs of the default teacher for one image of the search.
        inferences_per_training_sample: Cost of training on one sample, in inferences.
        min_probe_image_count: Lower bound on the images that score a pruned subnetwork.
        trial_seconds: Time that a trial needs apart from inference.
        trial_inference_count: Cost of a trial's weight transfer and benchmarks, in inferences.
        finalist_seconds: Time that a finalist's shortest training and its export need apart from
            inference.
        finalist_inference_count: Cost of measuring the training speed, and of a finalist's
            initialization, quantization and benchmarks, in inferences.
        training_fraction: Fraction of the total time that the first finalist typically trains.
    """

    safety_margin_fraction: float = 0.02
    report_seconds: float = 3.5
    min_total_seconds: float = 30.0

    initial_search_fraction: float = 0.2
    large_dataset_search_fraction: float = 0.12
    large_dataset_image_count: int = 5000
    min_initial_search_seconds: float = 1.0
    min_scored_trial_count: int = 8
    extended_search_fraction: float = 0.4
    first_trial_margin: float = 6.0
    max_search_fraction: float = 0.8
    search_increment_fraction: float = 0.05
    min_search_increments: int = 2

    speed_test_fraction: float = 0.1
    min_speed_test_seconds: float = 6.0
    training_time_margin: float = 1.15

    min_halving_fraction: float = 0.3
    rung_epoch_fractions: tuple[float, float] = (0.15, 0.4)
    first_rung_fraction: float = 0.55
    rung_job_startup_seconds: float = 1.5
    default_candidate_count: int = 12
    max_candidate_count: int = 36
    promotion_fraction: float = 0.25
    recipe_rung_fraction: float = 0.2

    teacher_fraction: float = 0.12
    min_teacher_coverage: float = 0.2
    min_high_resolution_coverage: float = 1.0
    crop_teacher_fraction: float = 0.08

    min_finalist_count: int = 2
    finalist_setup_sample_count: int = 100
    first_finalist_fraction: float = 0.5
    job_time_margin: float = 1.5

    deployment_export_count: int = 7
    quantization_pass_count: int = 3
    model_load_fraction: float = 0.4

    overrun_tolerance_fraction: float = 0.1
    inference_efficiency: float = 0.3
    macs_per_pixel: float = 200.0
    teacher_macs: float = 1.5e9
    inferences_per_training_sample: float = 3.0
    min_probe_image_count: int = 96
    trial_seconds: float = 2.0
    trial_inference_count: int = 200
    finalist_seconds: float = 6.0
    finalist_inference_count: int = 500
    training_fraction: float = 0.4


DEFAULT_POLICY = BudgetPolicy()
