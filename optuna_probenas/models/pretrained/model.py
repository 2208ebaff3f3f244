"""References to pretrained timm models, on the Hugging Face Hub or in a local directory."""

import difflib
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import safetensors
import torch
from torch import Tensor, nn

from optuna_probenas.exceptions import DownloadError, ProbeNASError, format_error
from optuna_probenas.runtime.constants import PIXEL_MEAN, PIXEL_STD
from optuna_probenas.utils.timm_loader import import_timm

WEIGHTS_FILE_NAME = "model.safetensors"
CONFIG_FILE_NAME = "config.json"
# Some environments set a timeout of years to disable it, which overflows the Hub's HTTP client.
MAX_HUB_TIMEOUT_SECONDS = 86_400
# The total stride that is assumed for a model that does not declare its stages.
DEFAULT_TOTAL_STRIDE = 32

type ModelRole = Literal["base model", "teacher"]

_OFFLINE_ADVICE: Mapping[ModelRole, str] = {
    "base model": (
        f"To work offline, pass --donors a directory with its {WEIGHTS_FILE_NAME} and"
        f" {CONFIG_FILE_NAME}, or use no pretrained model with --space cnn --teacher none."
    ),
    "teacher": (
        f"To work offline, pass --teacher a directory with its {WEIGHTS_FILE_NAME} and"
        f" {CONFIG_FILE_NAME}, or disable distillation with --teacher none."
    ),
}


@dataclass(frozen=True, kw_only=True)
class PretrainedModel:
    """A reference to a pretrained timm model. Create one with `resolve_pretrained_model`.

    Only `download_weights`, `compute_sha256` and `load` access the weights.

    Attributes:
        name: The name in timm, including the tag, or the name of `directory`.
        role: What the model is used as, for error messages.
        timm_name: The name of its architecture in timm.
        model_args: Keyword arguments of that architecture.
        config: timm's pretrained configuration.
        directory: The local directory that has its files, or None if they are on the Hub.
    """

    name: str
    role: ModelRole
    timm_name: str
    model_args: Mapping[str, object] = field(compare=False)
    config: Mapping[str, Any] = field(compare=False)
    directory: Path | None = None

    @property
    def location(self) -> str:
        """The string from which `resolve_pretrained_model` recreates this reference."""
        return str(self.directory or self.name)

    @property
    def license(self) -> str | None:
        """The license of the weights, if their configuration names one."""
        return self.config.get("license")

    def download_weights(self) -> Path:
        """Download the weights unless they are local or cached, and return their path.

        Raises:
            DownloadError: If the download fails, or yields a damaged file.
            ProbeNASError: If the file in `directory` is not in the safetensors format.
        """
        return self._weights_path

    def compute_sha256(self) -> str:
        """Return the SHA-256 hex digest of the file that `download_weights` returns."""
        return self._sha256

    def get_input_transform(self) -> tuple[Tensor, Tensor]:
        """Return the per-channel `(scale, shift)` from our input normalization to the model's."""
        mean = torch.tensor(self.config["mean"]).expand(3)
        std = torch.tensor(self.config["std"]).expand(3)
        return PIXEL_STD / std, (PIXEL_MEAN - mean) / std

    def get_stage_strides(self) -> list[int]:
        """Return the output stride of each stage.

        Raises:
            ProbeNASError: If timm cannot build the model as a feature extractor.
        """
        try:
            with torch.device("meta"):
                options = {**self.model_args, "features_only": True}
                feature_info: Any = create_timm_model(self.timm_name, options).feature_info
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ProbeNASError(
                f"The {self.role} {self.name!r} provides no feature maps. {format_error(error)}"
            ) from error
        return [stage["reduction"] for stage in feature_info.info]

    def get_side_multiple(self) -> int:
        """Return the number that must divide both input sides, or else pixels would be discarded.

        It is the total stride of a model that splits its input into patches, and otherwise 1.
        """
        return self._side_multiple

    def load(self, options: Mapping[str, object] | None = None) -> nn.Module:
        """Build the model with its pretrained weights, in eval mode and without its classifier.

        Args:
            options: Additional keyword arguments of `timm.create_model`.

        Raises:
            ProbeNASError: If the weights cannot be downloaded, or do not match the architecture.
        """
        timm = import_timm()
        source = {"file": str(self.download_weights()), "custom_load": False}
        pretrained_cfg = {**self.config, **source} if self.directory else self.config["tag"]
        model_args = {**self.model_args, "num_classes": 0, **(options or {})}
        try:
            # The random initialization that precedes loading must not change the random state.
            with torch.random.fork_rng(devices=[]):
                model = timm.create_model(
                    self.timm_name,
                    pretrained=True,
                    pretrained_cfg=pretrained_cfg,
                    pretrained_cfg_overlay=source,
                    **model_args,
                )
        except Exception as error:
            raise ProbeNASError(
                f"Cannot load the {self.role} {self.location!r}. {format_error(error)}"
            ) from error
        return model.eval()

    # These results are cached on the instance, so worker processes receive them with its pickle.
    @functools.cached_property
    def _weights_path(self) -> Path:
        path = self.directory / WEIGHTS_FILE_NAME if self.directory else self._download_from_hub()
        try:
            safetensors.safe_open(path, "pt")
        except safetensors.SafetensorError as error:
            message = f"{str(path)!r} is not a safetensors file: {error}"
            if self.directory:
                raise ProbeNASError(message) from error
            raise DownloadError(
                f"The download is damaged. {message}. Delete {str(path.resolve())!r}, and run the"
                " command again."
            ) from error
        return path

    @functools.cached_property
    def _side_multiple(self) -> int:
        try:
            with torch.device("meta"):
                model = create_timm_model(self.timm_name, self.model_args)
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ProbeNASError(
                f"Cannot build the {self.role} {self.location!r}. {format_error(error)}"
            ) from error
        if not (self.config["fixed_input_size"] or any(map(_splits_patches, model.modules()))):
            return 1
        stages = getattr(model, "feature_info", None) or [{"reduction": DEFAULT_TOTAL_STRIDE}]
        return max(stage["reduction"] for stage in stages)

    @functools.cached_property
    def _sha256(self) -> str:
        with self.download_weights().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _download_from_hub(self) -> Path:
        repository = self.config["hf_hub_id"] or f"timm/{self.name}"
        try:
            return _download_weights_file(repository)
        except (KeyboardInterrupt, SystemExit):
            raise
        # The client raises built-in exceptions too: RuntimeError from hf_xet, and ImportError for a
        # SOCKS proxy. A panic in hf_xet's Rust code derives from BaseException.
        except BaseException as error:
            raise DownloadError(
                f"Cannot download the {self.role} {repository} from the Hugging Face Hub"
                f" ({format_error(error).rstrip('.')}). {_OFFLINE_ADVICE[self.role]}"
            ) from error


def resolve_pretrained_model(name_or_directory: object, role: ModelRole) -> PretrainedModel:
    """Look up a pretrained model without downloading it.

    Args:
        name_or_directory: The name of a pretrained timm model, or a directory that has its
            config.json and model.safetensors.
        role: What the model is used as, for error messages.

    Raises:
        ProbeNASError: If `name_or_directory` is neither.
    """
    if not isinstance(name_or_directory, str | os.PathLike) or not name_or_directory:
        raise ProbeNASError(
            f"A {role} must be a timm model name or a directory, but got {name_or_directory!r}."
        )
    directory = Path(name_or_directory).expanduser()
    if directory.is_dir():
        return _resolve_directory(directory.resolve(), role)
    return _resolve_name(str(name_or_directory), role)


def create_timm_model(timm_name: str, options: Mapping[str, object]) -> nn.Module:
    """Build a timm architecture with random weights.

    Unlike `timm.create_model`, this accepts no Hub address and no checkpoint path, so a stored
    architecture cannot cause a download or a file to be loaded.

    Args:
        timm_name: The name of the architecture.
        options: Its keyword arguments.

    Raises:
        ProbeNASError: If the installed timm has no such architecture.
    """
    timm = import_timm()
    if not timm.is_model(timm_name):
        raise ProbeNASError(f"The installed timm has no model called {timm_name!r}. Upgrade timm.")
    return timm.models.model_entrypoint(timm_name)(pretrained=False, **options)


def _splits_patches(module: nn.Module) -> bool:
    """Return whether `module` divides a feature map into patches, by timm's naming."""
    if isinstance(module, nn.Conv2d):
        return module.kernel_size == module.stride != (1, 1)
    return hasattr(module, "patch_size") or hasattr(module, "patch_embed")


def _download_weights_file(repository: str) -> Path:
    """Download a Hub repository's weights unless they are cached, and return their path."""
    import huggingface_hub
    from huggingface_hub import constants

    # `hf_hub_download` contacts the Hub even for a cached file, which delays every command.
    cached_path = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE_NAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    # This constant overrides the `etag_timeout` argument, so it is replaced during the call.
    timeout_seconds = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    with patch.object(constants, "HF_HUB_ETAG_TIMEOUT", timeout_seconds):
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE_NAME))


def _resolve_name(requested_name: str, role: ModelRole) -> PretrainedModel:
    """Look up "architecture.tag", or "architecture" for its default tag, in timm's registry."""
    timm = import_timm()
    name = requested_name.removeprefix("timm/")
    known_names = timm.list_pretrained()
    has_default_tag = "." not in name and timm.is_model_pretrained(name)
    if name not in known_names and not has_default_tag:
        close_matches = difflib.get_close_matches(name, known_names, n=1)
        hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
        raise ProbeNASError(
            f"The {role} {requested_name!r} is neither a directory nor a pretrained timm model."
            + hint
        )
    config = timm.models.get_pretrained_cfg(name).to_dict()
    timm_name = config["architecture"]
    return PretrainedModel(
        name=f"{timm_name}.{config['tag']}" if config["tag"] else timm_name,
        role=role,
        timm_name=timm_name,
        model_args={},
        config=config,
    )


def _resolve_directory(directory: Path, role: ModelRole) -> PretrainedModel:
    """Read the configuration from a directory in the layout of timm's Hub repositories."""
    missing_names = [
        name for name in (CONFIG_FILE_NAME, WEIGHTS_FILE_NAME) if not (directory / name).is_file()
    ]
    if missing_names:
        raise ProbeNASError(
            f"The {role} directory {str(directory)!r} has no {' or '.join(missing_names)}."
        )
    timm = import_timm()
    config_path = directory / CONFIG_FILE_NAME
    try:
        stored_config = json.loads(config_path.read_bytes())
        timm_name = stored_config["architecture"]
        config = timm.models.get_pretrained_cfg(timm_name).to_dict()
        config["license"] = None  # That of timm's default weights does not apply to these.
        overrides = stored_config.get("pretrained_cfg", stored_config)
        config.update(
            {key: overrides[key] for key in ("mean", "std", "license") if key in overrides}
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ProbeNASError(
            f"{str(config_path)!r} does not name the architecture of a timm model."
        ) from error
    return PretrainedModel(
        name=directory.name,
        role=role,
        timm_name=timm_name,
        model_args=stored_config.get("model_args", {}),
        config=config,
        directory=directory,
    )
