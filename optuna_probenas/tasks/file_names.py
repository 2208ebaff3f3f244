"""The file names under which per-image predictions are stored."""

import os
from collections.abc import Iterable, Sequence

from optuna_probenas.data.samples import Sample


def get_relative_file_names(
    samples: Sequence[Sample], other_samples: Iterable[Sample] = ()
) -> list[str]:
    """Return the path of each of `samples`, relative to the deepest common directory.

    Predictions are stored in bundles, which must not reveal the user's home directory.

    Args:
        samples: The samples to name.
        other_samples: Further samples that the common directory must contain.
    """
    paths = [sample.image.name for sample in samples]
    other_paths = [sample.image.name for sample in other_samples]
    prefix_length = os.path.commonprefix(paths + other_paths).rfind(os.sep) + 1
    return [path[prefix_length:] for path in paths]
