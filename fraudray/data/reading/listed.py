"""A file that a listing found, before it is opened."""

from dataclasses import dataclass, field
from functools import cached_property

from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import masked


@dataclass(frozen=True)
class Listed:
    """A file as a listing shows it. As text, it is its path without anything personal."""

    location: Location
    size: int
    modified_ns: int
    private_columns: tuple[str, ...] = field(default=(), kw_only=True)  # whose values no shown folder name may hold

    def __str__(self) -> str:
        return self.masked_path

    @cached_property
    def masked_path(self) -> str:
        return masked(str(self.location), self.private_columns)
