"""The interface of a linear probe before it is bound to a search."""

from abc import ABC, abstractmethod
from typing import Self

from optuna_probenas.data.search_subset import SubsetSize
from optuna_probenas.estimators.base import Estimator, SearchContext
from optuna_probenas.models.space import Space


class LinearProbeFactory(ABC):
    """Sets the size of the search subset that a linear probe needs, and creates its estimator."""

    @classmethod
    def from_teacher_location(cls, teacher: str) -> Self:
        """Create the factory for a search with this teacher, which the default ignores."""
        return cls()

    @abstractmethod
    def get_subset_size(self, space: Space) -> SubsetSize:
        """Return the number and the size of the images on which to score members of `space`."""

    @abstractmethod
    def bind(self, context: SearchContext) -> Estimator:
        """Return the estimator for one search, whose subset has the size from `get_subset_size`."""
