"""The settings that all speed benchmarks share."""

from dataclasses import dataclass
from pathlib import Path

import optuna_probenas as pn

SPACE_CLASSES: dict[str, type[pn.Space]] = {
    "CNN": pn.CNNSpace,
    "Transformer": pn.TransformerSpace,
    "Mamba": pn.MambaSpace,
}
MIN_SCALED_COUNT = 2


@dataclass(frozen=True, kw_only=True)
class SpeedConfig:
    """The command-line options of the speed benchmarks.

    Attributes:
        data: The image directory of the searches, or None for the built-in images.
        seed: Seeds the architectures and the synthetic data.
        scale: Multiplier of the trial and repetition counts.
        target_url: The `ssh://` URL of the SSH benchmark, or None to skip that benchmark.
    """

    data: Path | None
    seed: int
    scale: float
    target_url: str | None

    def scale_count(self, default_count: int) -> int:
        """Multiply `default_count` by `scale`, and round it to at least `MIN_SCALED_COUNT`."""
        return max(MIN_SCALED_COUNT, round(default_count * self.scale))
