"""One entry of a spec's `lookups`: a dimension table, and how a transaction finds its row there."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from fraudray.config.specs.values import KeyColumn

# The values of `as_of` that name no column.
NEVER_CHANGES, DATE_IN_PATH = "none", "folder"
# A URI without keys or options. Azure's host is container@account.
_PLAIN_URI = re.compile(r"((abfs|wasb)s?://[^:@?]*@)?[^@?]*")


def absolute(path: str | os.PathLike[str], folder: Path = Path()) -> str:
    """A URI as it is, and a relative path as it is seen from `folder`."""
    text = os.fspath(path)
    return text if "://" in text or not text else os.path.normpath(folder.absolute() / Path(text).expanduser())


def _from_spec_folder(path: Any, info: ValidationInfo) -> Any:
    return absolute(path, (info.context or {}).get("folder", Path())) if isinstance(path, str | os.PathLike) else path


def _lookup_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise ValueError(f"a lookup cannot be called '{name}'; use one word, such as shop or issuer")
    return name


LookupName = Annotated[str, AfterValidator(_lookup_name)]
_Columns = Annotated[
    tuple[KeyColumn, ...], BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given)
]


class Lookup(BaseModel):
    """A dimension table, as a spec declares it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    path: Annotated[str | None, BeforeValidator(_from_spec_folder)] = Field(None, alias="from", repr=False)
    key: _Columns = Field(min_length=1)  # the table's columns
    as_of: KeyColumn
    by: _Columns = ()  # the transactions' columns, if they have other names

    @model_validator(mode="before")
    @classmethod
    def _require_as_of(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("as_of") is None:
            raise ValueError(
                "it needs as_of: the column that says from when each row holds, or `none` if the table never changes"
            )
        return keys

    @model_validator(mode="after")
    def _pair_columns(self) -> Self:
        if len(self.row_key) != len(self.key):
            raise ValueError("'by' must list as many columns as 'key'")
        return self

    @model_serializer
    def _as_written(self, info: SerializationInfo) -> dict[str, Any]:
        """A URI with keys or options is not stored, since without them it might lead to another store."""
        has_secret = self.path and "://" in self.path and not _PLAIN_URI.fullmatch(self.path)
        path = None if has_secret and info.mode_is_json() else self.path
        keys = {"from": path, "key": list(self.key), "as_of": self.as_of, "by": list(self.by)}
        return {name: value for name, value in keys.items() if value}

    @property
    def row_key(self) -> tuple[str, ...]:
        """The transactions' columns that hold the key."""
        return self.by or self.key

    @property
    def has_versions(self) -> bool:
        return self.as_of.lower() != NEVER_CHANGES

    @property
    def time_column(self) -> str | None:
        """The table's column of times, if `as_of` names one."""
        return None if self.as_of.lower() in (NEVER_CHANGES, DATE_IN_PATH) else self.as_of
