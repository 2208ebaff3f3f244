"""The base class of search spaces, which map Optuna parameters to architectures."""

from __future__ import annotations

import copy
import functools
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.hyperparameter import (
    Choices,
    Hyperparameter,
    ValueSet,
    create_distribution,
    define_categorical,
    define_integer,
    find_nearest_value,
)
from optuna_probenas.models.neck import Neck
from optuna_probenas.utils.validation import validate_choice

if TYPE_CHECKING:
    from optuna_probenas.models.pretrained.model import PretrainedModel

NECK_STRIDES = (4, 8, 16, 32)
# In the order of the fields of `Neck`.
NECK_HYPERPARAMETERS = {
    "neck_width": define_integer(32, 48, 64, 96).with_smaller(16),
    "neck_depth": define_integer(1, 2, minimum=0),
    "neck_stride": define_categorical(*NECK_STRIDES),
}

# Values by hyperparameter name or by Optuna parameter name.
type Values = Mapping[str, Any]
# Takes the name of an Optuna parameter and its choices, and returns one of them.
type DrawFunction = Callable[[str, Choices], object]


class Space(ABC):
    """A set of architectures to search.

    A subclass declares `hyperparameters` and implements `architecture`.

    Args:
        **value_sets: Replacements for the default value sets, by hyperparameter name. A single
            value fixes the hyperparameter. Every space also accepts `neck_width`, `neck_depth` and
            `neck_stride`, which apply to detection and segmentation.

    Attributes:
        hyperparameters: The declaration of each hyperparameter, by name.
        values: The value set of each hyperparameter, by name.
        distributions: The Optuna distribution of each parameter, by name.
        base_models: The pretrained models that all its architectures inherit weights from, by name.
        supports_any_resolution: Whether `for_dense_task` may replace the default resolutions.
        is_in_all_space: Whether `AllSpace` includes this built-in space by default.

    Raises:
        ProbeNASError: If a name is unknown, or a value is invalid.
    """

    hyperparameters: Mapping[str, Hyperparameter]
    values: dict[str, Choices]
    distributions: dict[str, BaseDistribution]
    base_models: Mapping[str, PretrainedModel] = MappingProxyType({})
    supports_any_resolution: ClassVar[bool] = False
    is_in_all_space: ClassVar[bool] = False

    def __init__(self, **value_sets: ValueSet) -> None:
        for name in value_sets:
            validate_choice(
                "hyperparameter", name, {**self.hyperparameters, **NECK_HYPERPARAMETERS}
            )
        self._user_specified_names = set(value_sets)
        self._neck_values = {
            name: hyperparameter.validate_values(name, value_sets.get(name, hyperparameter.values))
            for name, hyperparameter in NECK_HYPERPARAMETERS.items()
        }
        defaults = {
            name: hyperparameter.values for name, hyperparameter in self.hyperparameters.items()
        }
        self._set_values({**defaults, **value_sets})

    @abstractmethod
    def architecture(self, values: Values) -> Architecture:
        """Map one draw to a valid architecture.

        Args:
            values: One value for each hyperparameter, or a tuple of values if it has stages.
        """

    def create_architecture(self, values: Values) -> Architecture:
        """Return `architecture(values)`, with a neck if `values` has the neck's hyperparameters."""
        architecture = self.architecture(values)
        if NECK_HYPERPARAMETERS.keys() <= values.keys():
            return architecture.with_neck(Neck(*(values[name] for name in NECK_HYPERPARAMETERS)))
        return architecture

    def suggest(self, trial: BaseTrial) -> Architecture:
        """Suggest every parameter in `trial`, and return the resulting architecture.

        No parameter is conditional, because NSGA-II's crossover does not inherit conditional ones.
        """
        draw = functools.partial(self._suggest_param, trial)
        return self.create_architecture(self.draw_values(draw))

    def sample(self, count: int, seed: int) -> list[Architecture]:
        """Sample `count` architectures from uniformly drawn parameters, outside any study."""
        rng = random.Random(seed)
        return [
            self.create_architecture(self.draw_values(lambda _, choices: rng.choice(choices)))
            for _ in range(count)
        ]

    def from_params(self, params: Values) -> Architecture:
        """Return the architecture for a trial's `params`.

        A missing parameter takes its first choice, and an unknown number its nearest choice.
        """
        params = self.migrate_params(params)

        def get_choice(param_name: str, choices: Choices) -> object:
            value = params.get(param_name, choices[0])
            return value if value in choices else find_nearest_value(value, choices)

        return self.create_architecture(self.draw_values(get_choice))

    def migrate_params(self, params: Values, prefix: str = "") -> Values:
        """Convert the `params` of a trial that an earlier release stored. Others are unchanged.

        Args:
            params: The parameters of a trial.
            prefix: What the names of this space's parameters start with.
        """
        return params

    def draw_values(self, draw: DrawFunction, prefix: str = "") -> dict[str, Any]:
        """Call `draw` for every Optuna parameter, and return the argument for `architecture`.

        Args:
            draw: Selects one of a parameter's choices.
            prefix: Prepended to the names passed to `draw`, and to the keys of the result.
        """
        values = {}
        for name, hyperparameter in self.hyperparameters.items():
            stage_values = tuple(
                draw(prefix + param_name, self.values[name])
                for param_name in hyperparameter.get_param_names(name)
            )
            values[prefix + name] = stage_values if hyperparameter.stages else stage_values[0]
        return values

    def get_param_choices(self) -> dict[str, Choices]:
        """Return the choices of each Optuna parameter, in the order in which they are drawn."""
        param_choices: dict[str, Choices] = {}
        self.draw_values(param_choices.setdefault)
        return param_choices

    def contains(self, params: Values) -> bool:
        """Return whether a trial of this space could have exactly these `params`."""
        param_choices = self.get_param_choices()
        if param_choices.keys() != params.keys():
            return False
        for name, value in params.items():
            # Optuna computes stepped floats with rounding error.
            rounded_value = round(value, 9) if type(value) is float else value
            if rounded_value not in param_choices[name]:
                return False
        return True

    def get_anchor_params(self) -> list[list[dict[str, Any]]]:
        """Return sequences of trial parameters to enqueue, each in order of increasing cost.

        A search bisects each sequence for its last entry that satisfies the constraints.
        """
        return []

    def get_subspaces(self) -> list[Space]:
        """Return the single-family spaces that this space consists of."""
        return [self]

    def has_resolution(self) -> bool:
        """Return whether the space has a hyperparameter called `resolution`."""
        return "resolution" in self.hyperparameters

    def with_resolution(self, values: ValueSet) -> Self:
        """Return a copy that has `values` as the value set of `resolution`.

        Raises:
            ProbeNASError: If the space has no such hyperparameter, or a value is invalid.
        """
        if not self.has_resolution():
            raise ProbeNASError(f"{type(self).__name__} has no hyperparameter called resolution.")
        space = self._with_values({"resolution": values})
        space._user_specified_names = self._user_specified_names | {"resolution"}
        return space

    def widened(self) -> Self:
        """Return a copy whose value sets include their `smaller` values.

        Value sets that the user specified are unchanged.
        """
        value_sets = {
            name: (*hyperparameter.smaller, *self.values[name])
            for name, hyperparameter in self.hyperparameters.items()
            if name not in self._user_specified_names
        }
        return self._with_values(value_sets)

    def with_pretrained_stem(self) -> Self:
        """Return a copy whose Transformers and Mambas start with a pretrained convolutional stem.

        Any other family is unchanged, and so is a space for which the user specified `stem`.
        """
        return self

    def for_dense_task(
        self,
        resolutions: Sequence[int],
        smaller_resolutions: Sequence[int],
        min_relative_stride: float = 0.0,
    ) -> Self:
        """Return a copy that also searches a neck, with value sets that suit the object sizes.

        Value sets that the user specified are unchanged.

        Args:
            resolutions: Replaces the default resolutions.
            smaller_resolutions: The resolutions that `widened` adds.
            min_relative_stride: The smallest useful neck stride, as a fraction of the image's side.
        """
        hyperparameters = {**self.hyperparameters, **NECK_HYPERPARAMETERS}
        value_sets = {**self.values, **self._neck_values}
        if self.supports_any_resolution and "resolution" not in self._user_specified_names:
            resolution = hyperparameters["resolution"]
            hyperparameters["resolution"] = resolution.with_smaller(*smaller_resolutions)
            value_sets["resolution"] = tuple(resolutions)
        if "neck_stride" not in self._user_specified_names:
            max_resolution = max(value_sets.get("resolution", [0]))
            # The two coarsest strides always remain.
            min_stride = min(min_relative_stride * max_resolution, NECK_STRIDES[-2])
            strides = tuple(stride for stride in NECK_STRIDES if stride >= min_stride)
            neck_stride = hyperparameters["neck_stride"]
            hyperparameters["neck_stride"] = neck_stride.with_smaller(*strides[2:3])
            value_sets["neck_stride"] = strides[:2]
        space = copy.copy(self)
        space.hyperparameters = hyperparameters
        space._set_values(value_sets)
        return space

    def _with_values(self, value_sets: Mapping[str, ValueSet]) -> Self:
        space = copy.copy(self)
        space._set_values({**self.values, **value_sets})
        return space

    def _set_values(self, value_sets: Mapping[str, ValueSet]) -> None:
        """Validate a value set for every hyperparameter, and set `values` and `distributions`."""
        self.values = {}
        self.distributions = {}
        for name, hyperparameter in self.hyperparameters.items():
            choices = hyperparameter.validate_values(name, value_sets[name])
            self.values[name] = choices
            for param_name in hyperparameter.get_param_names(name):
                self.distributions[param_name] = create_distribution(choices)

    def _suggest_param(self, trial: BaseTrial, param_name: str, choices: Choices) -> object:
        match self.distributions[param_name]:
            case IntDistribution(low=low, high=high, step=step):
                return trial.suggest_int(param_name, low, high, step=step)
            case FloatDistribution(low=low, high=high, step=step):
                value = trial.suggest_float(param_name, low, high, step=step)
                return find_nearest_value(value, choices)  # Removes the rounding error.
            case _:
                return trial.suggest_categorical(param_name, choices)
