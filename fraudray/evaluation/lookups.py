"""The lookups that give `evaluate` a fact or a `--by` column. Each is indexed when it is first needed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fraudray.arguments import LookupPaths
from fraudray.config.specs import Spec
from fraudray.data.lookups.index import LookupIndex, LookupIndexes
from fraudray.data.lookups.indexing import index_lookup
from fraudray.data.lookups.tables import LookupTable, TableNotFoundError, fingerprints, open_tables
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import digest_of


@dataclass
class FactTables:
    """The tables where each night's spec has them, unless `given` names another place."""

    given: LookupPaths
    scratch: Location
    _indexes: dict[str, LookupIndex] = field(default_factory=dict)
    _opened: dict[tuple[Spec, tuple[str, ...]], LookupIndexes] = field(default_factory=dict)

    def behind(self, spec: Spec, columns: Sequence[str]) -> LookupIndexes:
        """The indexes that these columns need; none if a night's table has gone, which leaves its facts blank."""
        if (spec, tuple(columns)) not in self._opened:
            tables = {}
            with suppress(*(() if self.given else (TableNotFoundError,))):
                tables = open_tables(spec.with_lookups_at(self.given), columns)
            self._opened[spec, tuple(columns)] = {name: self._index(table, spec) for name, table in tables.items()}
        return self._opened[spec, tuple(columns)]

    def _index(self, table: LookupTable, spec: Spec) -> LookupIndex:
        """Nights that share a table and a spec share its index."""
        reading = spec.without_lookup_paths().model_dump(mode="json")
        name = digest_of([fingerprints({table.name: table}), list(table.types), reading])
        if name not in self._indexes:
            self._indexes[name] = index_lookup(table, spec, self.scratch / name)
        return self._indexes[name]
