"""Run a base model on calibration images, but only as deep as its subnetworks need it."""

from collections.abc import Callable, Sequence

from torch import Tensor

from optuna_probenas.models.layers.folded import FoldedBlock
from optuna_probenas.training.weight_transfer.memory import release_memory_if_large
from optuna_probenas.utils.machine_lock import compute_lock


class BlockRecorder[RecordT]:
    """Runs each block once, on demand, and keeps a record of it.

    Args:
        blocks: The blocks of the base model.
        images: Its normalized input.
        run_block: Takes a block and its input, and returns its output and the record.
    """

    def __init__(
        self,
        blocks: Sequence[FoldedBlock],
        images: Tensor,
        run_block: Callable[[FoldedBlock, Tensor], tuple[Tensor, RecordT]],
    ) -> None:
        self._blocks = blocks
        self._features = images
        self._run_block = run_block
        self._records: list[RecordT] = []

    def get_record(self, block_index: int) -> RecordT:
        """Return the record of a block, after running it and those before it if necessary."""
        for block in self._blocks[len(self._records) : block_index + 1]:
            with compute_lock():
                self._features, record = self._run_block(block, self._features)
            self._records.append(record)
            release_memory_if_large(self._features)
        return self._records[block_index]
