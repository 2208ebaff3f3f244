"""Small, deterministic runs that cover each task, with random and with pretrained weights."""

from collections.abc import Callable
from dataclasses import dataclass

import optuna_probenas as pn
from tests.golden import datasets

BASE_MODEL = "mobilenetv3_small_050.lamb_in1k"


def create_cnn_space():
    return pn.CNNSpace(resolution=32, width_multiplier=0.5, blocks=1, norm="batch")


def create_transformer_space():
    return pn.TransformerSpace(resolution=32, patch_size=8, embed_dim=8, layers=4, qkv_dim=8)


def create_mamba_space():
    return pn.MambaSpace(resolution=32, patch_size=8, hidden_dim=16, layers=4, block_type="hybrid")


def create_pretrained_space():
    return pn.PretrainedSpace(BASE_MODEL, resolution=64, depth=0.45)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    create_space: Callable
    write_dataset: Callable
    teacher: str = "none"
    trial_count: int = 1

    def run(self, directory):
        """Write the dataset to `directory`/data, and run into `directory`/run."""
        self.write_dataset(directory / "data")
        return pn.run(
            directory / "data",
            directory / "run",
            space=self.create_space(),
            teacher=self.teacher,
            trials=self.trial_count,
            # Latency would make the choice of trials depend on the machine.
            objectives=("score", "macs"),
            limits={"params": 1e6},
            sampler="random",
            top=1,
            epochs=2,
            workers=1,
            device="cpu",
        )


SCENARIOS = {
    "cnn_classifier": Scenario(
        create_space=create_cnn_space, write_dataset=datasets.write_classification_dataset
    ),
    "distilled_classifier": Scenario(
        create_space=create_pretrained_space,
        write_dataset=datasets.write_classification_dataset,
        teacher=BASE_MODEL,
        trial_count=4,
    ),
    "pretrained_detector": Scenario(
        create_space=create_pretrained_space, write_dataset=datasets.write_detection_dataset
    ),
    "cnn_segmenter": Scenario(
        create_space=create_cnn_space, write_dataset=datasets.write_segmentation_dataset
    ),
}
SPACES = {
    "cnn": create_cnn_space,
    "transformer": create_transformer_space,
    "mamba": create_mamba_space,
}
