"""The union of several search spaces."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, override

from optuna.distributions import CategoricalDistribution

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.hyperparameter import ValueSet
from optuna_probenas.models.param_names import FAMILY_PARAM, get_family_prefix
from optuna_probenas.models.registry import load_builtin_spaces
from optuna_probenas.models.space import DrawFunction, Space, Values


class AllSpace(Space):
    """CNNs, Transformers and Mambas in one study.

    The parameter `family` selects a subspace. The other parameters are prefixed with the name of
    their subspace, as in `cnn_resolution`.

    Args:
        **spaces: Subspaces by family name. A keyword replaces a default subspace (`cnn`,
            `transformer`, `mamba`) or adds another. None excludes that family.

    Attributes:
        spaces: The subspaces, by family name.

    Raises:
        ProbeNASError: If a value is neither a `Space` instance nor None, or no subspace remains.
    """

    def __init__(self, **spaces: Space | None) -> None:
        default_spaces = {
            family: space_class()
            for family, space_class in load_builtin_spaces().items()
            if space_class.is_in_all_space
        }
        subspaces = {
            family: space
            for family, space in {**default_spaces, **spaces}.items()
            if space is not None
        }
        if not subspaces or not all(isinstance(space, Space) for space in subspaces.values()):
            raise ProbeNASError(
                "AllSpace requires one or more Space instances, such as cnn=CNNSpace(), but got"
                f" {spaces}."
            )
        self._set_subspaces(subspaces)

    @override
    def architecture(self, values: Values) -> Architecture:
        family = values[FAMILY_PARAM]
        space = self.spaces[family]
        prefix = get_family_prefix(family)
        return space.create_architecture({name: values[prefix + name] for name in space.values})

    @override
    def draw_values(self, draw: DrawFunction, prefix: str = "") -> dict[str, Any]:
        family_param = prefix + FAMILY_PARAM
        values = {family_param: draw(family_param, self.values[FAMILY_PARAM])}
        for family, space in self.spaces.items():
            values.update(space.draw_values(draw, prefix + get_family_prefix(family)))
        return values

    @override
    def migrate_params(self, params: Values, prefix: str = "") -> Values:
        for family, space in self.spaces.items():
            params = space.migrate_params(params, prefix + get_family_prefix(family))
        return params

    @override
    def get_subspaces(self) -> list[Space]:
        return [subspace for space in self.spaces.values() for subspace in space.get_subspaces()]

    @override
    def has_resolution(self) -> bool:
        return all(space.has_resolution() for space in self.spaces.values())

    @override
    def with_resolution(self, values: ValueSet) -> Self:
        return self._map_subspaces(lambda space: space.with_resolution(values))

    @override
    def widened(self) -> Self:
        return self._map_subspaces(lambda space: space.widened())

    @override
    def with_pretrained_stem(self) -> Self:
        return self._map_subspaces(lambda space: space.with_pretrained_stem())

    @override
    def for_dense_task(
        self,
        resolutions: Sequence[int],
        smaller_resolutions: Sequence[int],
        min_relative_stride: float = 0.0,
    ) -> Self:
        return self._map_subspaces(
            lambda space: space.for_dense_task(
                resolutions, smaller_resolutions, min_relative_stride
            )
        )

    def _map_subspaces(self, transform: Callable[[Space], Space]) -> Self:
        """Return a copy that has `transform` applied to each subspace."""
        result = copy.copy(self)
        result._set_subspaces({family: transform(space) for family, space in self.spaces.items()})
        return result

    def _set_subspaces(self, spaces: dict[str, Space]) -> None:
        """Set `spaces`, and merge their `values` and `distributions` under prefixed names."""
        self.spaces = spaces
        self.values = {FAMILY_PARAM: tuple(spaces)}
        self.distributions = {FAMILY_PARAM: CategoricalDistribution(tuple(spaces))}
        for family, space in spaces.items():
            prefix = get_family_prefix(family)
            for name, choices in space.values.items():
                self.values[prefix + name] = choices
            for param_name, distribution in space.distributions.items():
                self.distributions[prefix + param_name] = distribution
