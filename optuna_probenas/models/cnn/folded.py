"""A CNN with its batch norms folded, the form in which it is fine-tuned from a base model."""

from dataclasses import dataclass
from typing import Self

from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cnn.network import STEM_KERNEL_SIZE
from optuna_probenas.models.layers.specs import DENSE, DEPTHWISE, BlockSpec, LayerSpec
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture


@dataclass(frozen=True)
class FoldedCNNArchitecture(PrunedArchitecture):
    """The folded equivalent of a `CNNArchitecture`. It is never stored: a bundle has the CNN."""

    family = "folded_cnn"

    @classmethod
    def from_cnn(cls, architecture: CNNArchitecture, base_model_name: str) -> Self:
        """Describe `architecture` as folded blocks, to be initialized from `base_model_name`."""
        activation = architecture.activation
        stem = LayerSpec(
            DENSE, architecture.stem_channels, STEM_KERNEL_SIZE, stride=2, activation=activation
        )
        blocks = [BlockSpec(source_index=0, skip=False, layers=(stem,))]
        for stage in architecture.get_stages():
            for spec in stage:
                layers = (
                    LayerSpec(DENSE, spec.hidden_channels, activation=activation),
                    LayerSpec(
                        DEPTHWISE,
                        spec.hidden_channels,
                        spec.kernel_size,
                        stride=spec.stride,
                        activation=activation,
                    ),
                    LayerSpec(DENSE, spec.out_channels),
                )
                blocks.append(BlockSpec(source_index=len(blocks), skip=spec.skip, layers=layers))
        final_layer = LayerSpec(DENSE, architecture.get_feature_width(), activation=activation)
        blocks.append(BlockSpec(source_index=len(blocks), skip=False, layers=(final_layer,)))
        return cls(
            input_size=architecture.input_size,
            input_sides=architecture.input_sides,
            neck=architecture.neck,
            donor=base_model_name,
            whole=False,
            blocks=tuple(blocks),
        )
