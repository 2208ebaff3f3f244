"""Motion forecast: from nine frames of a bouncing ball, predict its position in the tenth."""

import torch
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import PAPER_IMAGE_SIZE, Examples, ProbingTask
from optuna_probenas.estimators.probing.transforms import create_pixel_grid, sample_uniform

FRAME_COUNT = 10
SUBSTEPS_PER_FRAME = 8
# Lengths are in grid coordinates, which range from -1 to 1. Times are in frames.
BALL_RADIUS = 0.11
MAX_INITIAL_SPEED = 0.25
GRAVITY = 0.03


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Render three consecutive frames into each channel, the later ones brighter."""
    trajectories = _simulate_trajectories(count, generator)
    offsets = create_pixel_grid(image_size) - trajectories[:, :-1, None, None]
    frames = offsets.norm(dim=-1) <= BALL_RADIUS
    brightness = torch.tensor([1 / 3, 2 / 3, 1])[:, None, None]
    images = (frames.view(count, 3, 3, image_size, image_size) * brightness).amax(2)
    return Examples.from_image_targets(images, trajectories[:, -1])


def compute_pixel_distance(predictions: Tensor, examples: Examples) -> Tensor:
    """Compute the mean distance to the true position, in pixels at `PAPER_IMAGE_SIZE`."""
    return (predictions - examples.targets).norm(dim=-1).mean() * PAPER_IMAGE_SIZE / 2


def _simulate_trajectories(count: int, generator: torch.Generator) -> Tensor:
    """Return (count, FRAME_COUNT, 2) ball centers, under gravity and between elastic walls."""
    bound = 1 - BALL_RADIUS
    position = sample_uniform(-bound, bound, (count, 2), generator=generator)
    velocity = sample_uniform(
        -MAX_INITIAL_SPEED, MAX_INITIAL_SPEED, (count, 2), generator=generator
    )
    positions = []
    for _ in range(FRAME_COUNT):
        positions.append(position)
        for _ in range(SUBSTEPS_PER_FRAME):
            velocity = velocity + torch.tensor([0, GRAVITY]) / SUBSTEPS_PER_FRAME
            position = position + velocity / SUBSTEPS_PER_FRAME
            collides = position.abs() > bound
            position = torch.where(collides, 2 * bound * position.sign() - position, position)
            velocity = torch.where(collides, -velocity, velocity)
    return torch.stack(positions, 1)


MOTION = ProbingTask(
    name="motion", generate=generate_examples, metric=compute_pixel_distance, higher_is_better=False
)
