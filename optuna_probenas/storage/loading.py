"""`load`: the PyTorch model of a bundle."""

import os
from pathlib import Path

from torch import nn

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.storage.bundles import METADATA_FILE, WEIGHTS_FILE
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.tasks.registry import restore_bundle_task
from optuna_probenas.training.tensor_files import read_tensors


def load(bundle: str | os.PathLike[str], backbone: bool = False) -> nn.Module:
    """Load the trained float32 model of a bundle, in evaluation mode. It needs no download.

    The model takes images that are normalized as `preprocessing` in `model.json` describes. A
    classifier returns logits. A detector or a segmenter returns the feature map of its head, which
    `model.decoder(model.input_shape)` converts to the output of the ONNX file.

    Args:
        bundle: The bundle's directory, such as `RUN/models/trial-7`.
        backbone: Whether to return only the backbone, whose output is a list of feature maps in
            order of decreasing resolution.

    Returns:
        The module, with the additional attributes `labels`, `input_shape` and `input_size`.

    Raises:
        ProbeNASError: If the directory is not a bundle, or its files are damaged.
    """
    directory = Path(bundle)
    metadata = require_model_metadata(directory)
    state_dict, _ = read_tensors(directory / WEIGHTS_FILE)
    try:
        architecture = Architecture.from_dict(metadata.architecture.to_dict())
        task = restore_bundle_task(
            metadata.task, num_classes=len(metadata.labels), fields=metadata.extras
        )
        model = task.build_model(architecture, seed=0)
        model.load_state_dict(state_dict)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ProbeNASError(
            f"The weights in {str(directory)!r} do not match its {METADATA_FILE}."
        ) from error
    module = model.get_submodule("backbone") if backbone else model
    vars(module).update(
        labels=metadata.labels, input_size=metadata.input_size, input_shape=metadata.input_shape
    )
    return module.eval()
