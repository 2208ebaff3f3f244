"""Visual memorization: learn ten classes from ten instances each."""

import torch
import torch.nn.functional as F

from optuna_probenas.data.search_subset import SUBSET_CLASS_COUNT, SearchSubset
from optuna_probenas.estimators.probing.examples import Examples, ProbingTask, compute_accuracy
from optuna_probenas.estimators.probing.transforms import crop_images

INSTANCES_PER_CLASS = 10
SPLIT_SIZE = SUBSET_CLASS_COUNT * INSTANCES_PER_CLASS


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Draw labeled crops: first `SPLIT_SIZE` for training, and then as many for testing."""
    image_indices = []
    for example_index in range(count):
        instance, class_id = divmod(example_index, SUBSET_CLASS_COUNT)
        image_indices.append(_select_image(subset.class_rows[class_id], instance))
    crops = crop_images(subset, torch.tensor(image_indices), size=image_size, generator=generator)
    targets = F.one_hot(torch.arange(count) % SUBSET_CLASS_COUNT, SUBSET_CLASS_COUNT).float()
    return Examples.from_image_targets(crops, targets)


def compute_retention(train_accuracy: float, test_accuracy: float) -> float:
    """Compute the paper's metric: the test accuracy minus the generalization gap."""
    return 2 * test_accuracy - train_accuracy


def _select_image(class_rows: tuple[int, ...], instance: int) -> int:
    """Select an image of a class, keeping the two splits disjoint if the class has two images."""
    if instance < INSTANCES_PER_CLASS or len(class_rows) == 1:
        split_rows = class_rows[0::2]
    else:
        split_rows = class_rows[1::2]
    return split_rows[instance % len(split_rows)]


MEMORIZATION = ProbingTask(
    name="memorisation", generate=generate_examples, metric=compute_accuracy, higher_is_better=True
)
