"""The files of the lookups that a run needs, listed and checked before any row is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fraudray.arguments import LookupPaths
from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.lookups import Lookup
from fraudray.data.reading.listing import Listing, NoFilesError, list_files
from fraudray.data.reading.passthrough import common_type
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.tables.snapshot import recorded_versions
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError, suggestion


class TableNotFoundError(FraudrayError):
    """A lookup's table is not where the spec says, or the spec does not say."""


@dataclass(frozen=True)
class LookupTable:
    """One lookup's files, and the columns that a run reads from them."""

    name: str
    lookup: Lookup
    listing: Listing
    sources: Sequence[Source]  # those that have rows
    types: Mapping[str, pa.DataType]  # of the columns in use, by their normalized names

    @property
    def is_text(self) -> bool:
        """Whether every value arrives as text, with no type of its own."""
        return all(source.is_text for source in self.sources)


LookupTables = Mapping[str, LookupTable]
Fingerprints = dict[str, list[dict[str, Any]]]  # of each lookup's files


def refuse_unknown_lookups(given: LookupPaths, specs: Iterable[Spec]) -> None:
    """Refuse a `--lookup` that none of the specs declares."""
    names = [name for spec in specs for name in spec.lookups]
    for name in given or ():
        if normalize_name(name) not in map(normalize_name, names):
            cure = suggestion(name, names) if names else "it has none."
            raise FraudrayError(f"--lookup: the spec has no lookup '{without_secrets(name)}'; {cure}")


def lookups_of(spec: Spec, given: LookupPaths) -> LookupPaths:
    """Those of the `--lookup` values that are meant for one spec."""
    names = set(map(normalize_name, spec.lookups))
    return {name: path for name, path in (given or {}).items() if normalize_name(name) in names}


def open_tables(spec: Spec, columns: Iterable[str], recorded: Fingerprints | None = None) -> dict[str, LookupTable]:
    """The lookups that some of these columns come from, or are computed from.

    A Delta or Iceberg table among the `recorded` files of an earlier run is taken at the version that it read.
    """
    versions = recorded_versions([file for files in (recorded or {}).values() for file in files])
    return {name: _open(spec, name, used, versions) for name, used in spec.lineage.lookups_behind(columns).items()}


def fingerprints(tables: LookupTables) -> Fingerprints | None:
    """What identifies each table's files, and their version in a Delta or Iceberg table. None without a table."""
    return {name: [source.fingerprint() for source in table.sources] for name, table in tables.items()} or None


def locations(tables: LookupTables) -> list[Location]:
    return [location for table in tables.values() for location in table.listing.locations]


def reading_spec(spec: Spec, lookup: Lookup, columns: Sequence[str] = ()) -> Spec:
    """The spec by which a table's files are opened: it finds a CSV file's header, and masks keys in folder names."""
    return Spec.model_construct(
        entities={str(place): key for place, key in enumerate(lookup.key)},
        categorical=(*columns, *filter(None, [lookup.time_column])),
        encoding=spec.encoding,
    )


def _open(spec: Spec, name: str, columns: Sequence[str], versions: Mapping[str, int]) -> LookupTable:
    lookup, cure = spec.lookups[name], f"Name its table with --lookup {name}=PATH."
    if lookup.path is None:
        raise TableNotFoundError(f"The lookup '{name}' has no place on record, as when its URI held a secret. {cure}")
    try:
        listing = list_files(lookup.path, versions=versions)
    except NoFilesError as error:
        raise TableNotFoundError(f"Cannot open the lookup '{name}': {error} {cure}") from None
    opened = inspect_all(listing.files, reading_spec(spec, lookup, columns))
    sources = [source for source in opened if any(source.group_rows)]
    for source in sources:
        source.require(lookup.key, f"It is the key of the lookup '{name}'.")
        source.require([*filter(None, [lookup.time_column])], f"It is the as_of of the lookup '{name}'.")
        source.require(columns, f"It is read as a column of the lookup '{name}'.")
    types = {
        normalize_name(column): common_type(source.types[source.find([column])[column]] for source in sources)
        for column in sorted(columns, key=normalize_name)
    }
    return LookupTable(name, lookup, listing, sources, types)
