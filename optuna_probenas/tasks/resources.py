"""The time and memory parameters that depend on the task."""

import math
from dataclasses import dataclass

from optuna_probenas.runtime.constants import Shape


@dataclass(frozen=True, kw_only=True)
class ResourceProfile:
    """Tuned values that the pipeline plans with. The defaults are those of classification.

    Attributes:
        max_rung_evaluation_images: The maximum number of validation images, and of holdout images,
            that evaluate one job of successive halving.
        min_rung_job_seconds: The shortest job that tells candidates apart.
        rung_time_macs_exponent: A job's time is proportional to its MACs raised to this power.
        max_rung_time_ratio: The longest time of a job, relative to the mean of its rung.
        min_second_rung_time_ratio: A second rung runs only if its jobs can be this many times as
            long as those of the first.
        inferences_per_training_sample: How many images ONNX Runtime evaluates or calibrates on in
            the time that training takes for one sample.
        max_idle_worker_bytes: A worker that holds more memory is restarted before it trains. With
            None, no worker is restarted.
        activation_memory_fraction: The fraction of the activation memory limit that a training
            step may use.
        skips_undertrained_finalists: Whether to skip finalists that have no time for the recipe's
            `min_sample_count`.
        has_large_inputs: Whether inputs are so large that weight transfer must not cache
            activations.
        reference_pixel_count: The input size above which `scale_image_count` reduces a count.
    """

    max_rung_evaluation_images: int = 1000
    min_rung_job_seconds: float = 5.0
    rung_time_macs_exponent: float = 0.5
    max_rung_time_ratio: float = 1.5
    min_second_rung_time_ratio: float = 1.2
    inferences_per_training_sample: float = 1.5
    max_idle_worker_bytes: float | None = None
    activation_memory_fraction: float = 1.0
    skips_undertrained_finalists: bool = False
    has_large_inputs: bool = False
    reference_pixel_count: int = 256**2

    def scale_image_count(self, image_count: int, input_shape: Shape) -> int:
        """Return how many images of `input_shape` are as informative as `image_count` small ones.

        Each feature-map location is a sample of the activations, so fewer large images suffice.
        """
        fraction = min(1, self.reference_pixel_count / math.prod(input_shape))
        return math.ceil(fraction * image_count)
