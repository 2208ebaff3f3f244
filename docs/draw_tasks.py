"""Draw docs/tasks.png: eight examples of each probing task, from the built-in images."""

from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image

from optuna_probenas.data.search_subset import SubsetSize, draw_search_subset
from optuna_probenas.data.source import open_dataset
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS

IMAGE_SIZE = 48
EXAMPLE_COUNT = 8

subset = draw_search_subset(open_dataset(None), SubsetSize(2 * IMAGE_SIZE), seed=0)
generator = torch.Generator().manual_seed(0)
rows = []
for task in PROBING_TASKS:
    examples = task.generate(subset, IMAGE_SIZE, EXAMPLE_COUNT, generator)
    bordered_images = F.pad(examples.images, (1, 1, 1, 1), value=1)
    rows.append(torch.cat(list(bordered_images), dim=2))
grid = torch.cat(rows, dim=1)
image = Image.fromarray((grid.permute(1, 2, 0) * 255).round().byte().numpy())
image = image.resize((2 * image.width, 2 * image.height), Image.Resampling.NEAREST)
image.save(Path(__file__).with_name("tasks.png"), optimize=True)
