"""Status lines that describe a search."""

import math

from optuna_probenas.optimization.resolved import ResolvedSearch

SAMPLE_COUNT = 100


def format_input_shapes(resolved: ResolvedSearch) -> str:
    """Describe the range of input shapes in a random sample of the search space."""
    architectures = resolved.sample_architectures(SAMPLE_COUNT)
    shapes = sorted({architecture.input_shape for architecture in architectures}, key=math.prod)
    extremes = [shapes[0]] if len(shapes) == 1 else [shapes[0], shapes[-1]]
    shape_range = " to ".join(f"{height}×{width}" for height, width in extremes)
    return f"Input shape (height × width): {shape_range}. Images are resized without cropping."
