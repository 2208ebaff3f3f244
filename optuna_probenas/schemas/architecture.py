"""The stored form of an architecture."""

from optuna_probenas.schemas.base import Record


class ArchitectureRecord(Record):
    """The output of `Architecture.to_dict`, readable without the architecture's class.

    The fields of a particular family are extra keys.

    Attributes:
        family: Name that identifies the architecture's class.
        input_size: Side of a square with the area of the input, in pixels.
        input_sides: Height and width of the input. Absent for a square of `input_size`.
        neck: Width, depth and stride of the neck. Absent if there is none.
    """

    family: str
    input_size: int
    input_sides: tuple[int, int] | None = None
    neck: tuple[int, ...] | None = None

    @property
    def input_shape(self) -> tuple[int, int]:
        """Height and width of the input."""
        return self.input_sides or (self.input_size, self.input_size)

    @property
    def is_pretrained(self) -> bool:
        """Whether it is a base model, or a pruned subnetwork of one."""
        return self.family.startswith("pretrained")

    @property
    def is_unpruned(self) -> bool:
        """Whether it is a complete base model."""
        return self.is_pretrained and bool(self.extras.get("whole"))

    @property
    def base_model_name(self) -> str | None:
        """Name of the base model that supplies its weights, if it names one."""
        name = self.extras.get("donor")
        return name if isinstance(name, str) else None
