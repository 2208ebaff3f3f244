"""timm models with random weights, in local directories."""

import json

import safetensors.torch
import timm


def save_random_model(name, directory, **model_args):
    """Save a randomly initialized timm model in the layout of its Hub repository."""
    model = timm.create_model(name, **model_args)
    directory.mkdir()
    safetensors.torch.save_model(model, directory / "model.safetensors")
    config = {
        "architecture": name,
        "model_args": model_args,
        "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3},
    }
    (directory / "config.json").write_text(json.dumps(config))
    return model.eval()
