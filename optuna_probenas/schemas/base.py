"""Base classes of stored records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from optuna_probenas.exceptions import ProbeNASError

# A JSON object before validation, or after serialization.
type JsonObject = dict[str, Any]


class Record(BaseModel):
    """An immutable JSON object with typed fields.

    The constructor takes field names, and the stored form uses their aliases. A field is stored
    only if it was set, so an absent key and a null value both survive a round trip. Keys without
    a field are kept in `extras`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        validate_by_name=True,
        ser_json_inf_nan="constants",
    )

    @classmethod
    def from_dict(cls, stored: object, *, source: str | None = None) -> Self:
        """Validate the stored form of a record.

        Args:
            stored: Parsed JSON.
            source: Description of where `stored` was read, for the error message.

        Raises:
            ProbeNASError: If a required key is missing or a value has the wrong type.
        """
        try:
            return cls.model_validate(stored, by_alias=True, by_name=False)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(str(part) for part in first_error["loc"])
            problem = f"{key}: {first_error['msg']}" if key else first_error["msg"]
            subject = source or f"The stored {cls.__name__}"
            raise ProbeNASError(f"{subject} is damaged ({problem}).") from None

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Read the stored keys of another record as this type."""
        return cls.from_dict(record.to_dict())

    @property
    def extras(self) -> Mapping[str, JsonValue]:
        """The stored keys that have no field, with their values."""
        return self.model_extra or {}

    def to_dict(self) -> JsonObject:
        """Return the stored form, which consists of JSON types only."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def replace(self, **fields: object) -> Self:
        """Return a copy with new values for the named fields, like `dataclasses.replace`."""
        return self.model_copy(update=fields)

    def merge(self, values: Record | Mapping[str, object]) -> Self:
        """Return a validated copy in which `values` adds or overrides stored keys."""
        updates = values.to_dict() if isinstance(values, Record) else values
        return self.from_dict({**self.to_dict(), **updates})


class FileRecord(Record):
    """A record that is the content of a JSON file.

    Attributes:
        FORMAT: Format version that this release writes, and the newest that it reads.
    """

    FORMAT: ClassVar[int]

    @classmethod
    def migrate(cls, stored: JsonObject, format_version: int) -> JsonObject:
        """Convert the content of a file of `format_version` to the current format."""
        return stored
