"""The base class of architectures: immutable, serializable descriptions of one network."""

from __future__ import annotations

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import nn

from optuna_probenas.data.input_shape import InputShapePolicy, compute_resolution
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.classifier import Classifier
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.features import as_feature_maps
from optuna_probenas.models.initialization import seeded_construction
from optuna_probenas.models.neck import NECK_SIDE_MULTIPLE, MapShape, Neck
from optuna_probenas.models.registry import load_builtin_spaces
from optuna_probenas.runtime.constants import Shape

# The size of the head when the number of classes is unknown, as in a search without labels.
DEFAULT_NUM_CLASSES = 10


@dataclasses.dataclass(frozen=True)
class Architecture(ABC):
    """An immutable description of one network, from which that network is built.

    A subclass is a frozen dataclass with a unique `family` and a `backbone` method. Its fields are
    JSON scalars or tuples, and their names are the keys of `to_dict`. Equal architectures are
    evaluated only once, so set any field that has no effect on the network to a fixed value.

    Attributes:
        family: The name under which `from_dict` finds the subclass.
        optional_field_names: The fields that `to_dict` omits if they are unset.
        input_size: Side of the square input in pixels, or of a square as large as `input_sides`.
        input_sides: The input's (height, width), if a search has adapted it to the images.
        neck: The feature pyramid, which a search for a detector or a segmenter sets.
    """

    family: ClassVar[str]
    optional_field_names: ClassVar[tuple[str, ...]] = ("input_sides", "neck")
    input_size: int
    input_sides: Shape | None = dataclasses.field(default=None, kw_only=True)
    neck: Neck | None = dataclasses.field(default=None, kw_only=True)

    @property
    def input_shape(self) -> Shape:
        """The input's (height, width) in pixels."""
        return self.input_sides or (self.input_size, self.input_size)

    @abstractmethod
    def backbone(self) -> nn.Module:
        """Build a module that maps (B, 3, H, W) images to a list of feature maps, finest first."""

    def build(self, num_classes: int = DEFAULT_NUM_CLASSES, seed: int | None = None) -> Classifier:
        """Build an untrained classifier.

        Args:
            num_classes: Number of logits.
            seed: Fixes the initial weights without changing PyTorch's global random state.

        Returns:
            A module with the attributes `backbone` and `head`.
        """
        with seeded_construction(seed):
            backbone = self.backbone()
            width = self.get_feature_width() or self._infer_map_shapes(backbone)[-1][0]
            return Classifier(backbone, width, num_classes)

    def get_feature_width(self) -> int | None:
        """Return the channel count of the last feature map, or None to infer it when building."""
        return None

    def get_map_shapes(self) -> list[MapShape]:
        """Return the (channels, height, width) of each of the backbone's feature maps.

        By default this builds the backbone and runs it once. A subclass may use a formula instead.
        """
        with seeded_construction(0):
            return self._infer_map_shapes(self.backbone())

    def get_base_model_name(self) -> str | None:
        """Return the name of the pretrained model that it inherits weights from, if any."""
        return None

    def get_side_multiple(self) -> int:
        """Return the number that the input's sides must be multiples of, such as a patch size."""
        return 1

    def get_neck(self) -> Neck:
        """Return `neck`.

        Raises:
            ProbeNASError: If the architecture has none.
        """
        if self.neck is None:
            raise ProbeNASError(
                f"This {self.family!r} architecture has no neck, which dense prediction requires."
            )
        return self.neck

    def get_neck_input_shapes(self) -> list[MapShape]:
        """Return the shapes of the feature maps that the neck reads, finest first."""
        return self.get_neck().select_inputs(self.get_map_shapes(), self.input_shape)

    def has_cost_formula(self) -> bool:
        """Return whether this exact class defines `estimate_backbone_cost`.

        An inherited formula does not count, because a subclass may build a different network.
        """
        return "estimate_backbone_cost" in vars(type(self))

    def estimate_backbone_cost(self) -> Cost:
        """Compute the backbone's parameters and MACs by formula, without building it.

        Overriding this is optional. Without it, a search builds each candidate to count its cost.
        """
        raise NotImplementedError(f"{type(self).__name__} has no cost formula.")

    def with_neck(self, neck: Neck) -> Self:
        """Return a copy for dense prediction with `neck`."""
        return dataclasses.replace(self, neck=neck)

    def with_shape_policy(self, policy: InputShapePolicy) -> Self:
        """Return a copy that has the input shape that `policy` assigns to its resolution."""
        input_size = compute_resolution(policy.shape) if policy.shape else self.input_size
        side_multiple = self.get_side_multiple()
        side_step = side_multiple
        if self.neck is not None:
            side_step *= math.ceil(NECK_SIDE_MULTIPLE / side_multiple)
        shape = policy.compute_shape(input_size, side_step)
        is_default_shape = shape == (input_size, input_size) and input_size % side_multiple == 0
        input_sides = None if is_default_shape else shape
        return dataclasses.replace(self, input_size=input_size, input_sides=input_sides)

    def to_dict(self) -> dict[str, Any]:
        """Return `family` and the fields as JSON values, which `from_dict` accepts."""
        return json.loads(self.to_json())

    def to_json(self) -> str:
        """Serialize `family` and the fields, except optional ones that are unset."""
        fields = {"family": self.family, **dataclasses.asdict(self)}
        for name in self.optional_field_names:
            if not fields[name]:
                del fields[name]
        return json.dumps(fields)

    @staticmethod
    def from_json(text: str) -> Architecture:
        """Restore an architecture from the result of `to_json`. See `from_dict`."""
        return Architecture.from_dict(json.loads(text))

    @staticmethod
    def from_dict(description: Mapping[str, Any]) -> Architecture:
        """Restore an architecture from the result of `to_dict`.

        Stored data never causes user code to be imported, so a custom family must be imported
        beforehand.

        Raises:
            ProbeNASError: If the family is not imported, or the fields do not match its class.
        """
        fields = {name: _convert_lists_to_tuples(value) for name, value in description.items()}
        architecture_class = _find_architecture_class(fields.pop("family", None))
        neck_values = fields.pop("neck", None)
        try:
            return architecture_class(**fields, neck=Neck(*neck_values) if neck_values else None)
        except TypeError as error:
            raise ProbeNASError(
                f"The stored architecture does not match the class {architecture_class.__name__}:"
                f" {error}"
            ) from error

    @torch.no_grad()
    def _infer_map_shapes(self, backbone: nn.Module) -> list[MapShape]:
        """Run `backbone` in eval mode, which leaves its batch norm statistics unchanged."""
        backbone.eval()
        feature_maps = as_feature_maps(backbone(torch.zeros(1, 3, *self.input_shape)))
        backbone.train()
        return [(x.shape[1], x.shape[2], x.shape[3]) for x in feature_maps]


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_convert_lists_to_tuples, value))
    return value


def _find_architecture_class(family: object) -> type[Architecture]:
    """Find the built-in or already imported subclass that has this `family`."""
    load_builtin_spaces()
    classes: dict[object, type[Architecture]] = {
        subclass.family: subclass
        for subclass in _iterate_subclasses(Architecture)  # type: ignore[type-abstract]
        if hasattr(subclass, "family")
    }
    if family not in classes:
        raise ProbeNASError(
            f"The architecture family {family!r} is not loaded. Import the module that defines it,"
            " or pass --space module:Class."
        )
    return classes[family]


def _iterate_subclasses(base: type[Architecture]) -> Iterator[type[Architecture]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)
