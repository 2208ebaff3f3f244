"""Access to a model's decoder, which turns the output map of its head into boxes or a mask."""

from collections.abc import Callable

from torch import Tensor, nn

from optuna_probenas.runtime.constants import Shape

# Creates the decoder for an input shape. The decoder's `output_name` names the exported output.
type DecoderFactory = Callable[[Shape], nn.Module]


def get_decoder_factory(model: nn.Module) -> DecoderFactory | None:
    """Return `model.decoder`, or None if the outputs of `model` need no decoding."""
    # A user's module may have a submodule named `decoder`. Submodules are not in `__dict__`.
    return model.__dict__.get("decoder")


def decode_outputs(model: nn.Module, outputs: Tensor, input_shape: Shape) -> Tensor:
    """Apply the postprocessing of the exported file to a batch of `model`'s outputs."""
    create_decoder = get_decoder_factory(model)
    if create_decoder is None:
        return outputs
    return create_decoder(input_shape)(outputs)
