"""Committing finished Parquet files to a Delta table. `deltalake` writes only the log."""

import json
import os
import random
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from fraudray.arguments import PathArg
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import escape_password, without_secrets
from fraudray.data.storage.uris import store_of
from fraudray.errors import FraudrayError, RunError

_LOG = "_delta_log"
_LONGEST_PAUSE = 0.2


@dataclass(frozen=True)
class DataFile:
    """A Parquet file in the table's folder."""

    path: str  # from that folder
    size: int
    partition: str
    stats: Mapping[str, Any]


@dataclass(frozen=True)
class DeltaTarget:
    """A table that is partitioned by one text column. It need not exist yet."""

    place: Location
    partition_by: str
    uri: str = field(repr=False)
    storage_options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, given: PathArg, partition_by: str) -> "DeltaTarget":
        place = Location.parse(given)
        if place.is_local:
            return cls(place, partition_by, place.path, {})
        parts = urlsplit(escape_password(os.fspath(given)))
        if store_of(place.scheme) != "s3":
            return cls(place, partition_by, parts._replace(query="").geturl(), {})
        query, options = dict(parse_qsl(parts.query)), {"aws_region": place.filesystem.region}
        if parts.username and parts.password:
            options |= {"aws_access_key_id": unquote(parts.username), "aws_secret_access_key": unquote(parts.password)}
        if endpoint := query.get("endpoint_override"):
            options["aws_endpoint_url"] = (
                endpoint if "://" in endpoint else f"{query.get('scheme', 'https')}://{endpoint}"
            )
        if options.get("aws_endpoint_url", os.environ.get("AWS_ENDPOINT_URL", "")).startswith("http://"):
            options["aws_allow_http"] = "true"
        return cls(place, partition_by, f"s3://{place.path}", options)

    def open(self) -> DeltaTable | None:
        """The table as it is now, or None if it has no commit. Refuses one that these files would not fit."""
        if not any(name.endswith((".json", ".parquet")) for name in (self.place / _LOG).files(recursive=False)):
            return None
        with self._explained():
            table = DeltaTable(self.uri, storage_options=self.storage_options)
        metadata = table.metadata()
        is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        if is_mapped or metadata.partition_columns != [self.partition_by]:
            raise FraudrayError(
                f"Cannot append to {self.place}: it must be partitioned by '{self.partition_by}' alone, and have no "
                "column mapping. Name a new folder, and the table is made there."
            )
        return table

    def types(self) -> dict[str, pa.DataType]:
        """The types of the table's columns, by their names in lower case."""
        return _types_of(table) if (table := self.open()) else {}

    def files(self) -> list[DataFile]:
        """The table's live files, with the bounds of their timestamps."""
        return self._files_of(table) if (table := self.open()) else []

    def commit(self, files: Sequence[DataFile], schema: pa.Schema, replaced: Collection[str]) -> int:
        """Add files and remove the `replaced` partitions in one commit, and return the table's version."""
        while True:
            table = self.open()
            with self._explained():
                try:
                    return self._commit(table, files, schema, replaced)
                except DeltaError:
                    latest = self.open()
                    if not latest or (table and latest.version() == table.version()):
                        raise  # no other job has come between
            time.sleep(random.uniform(0, _LONGEST_PAUSE))

    def _commit(
        self, table: DeltaTable | None, files: Sequence[DataFile], schema: pa.Schema, replaced: Collection[str]
    ) -> int:
        now = int(time.time() * 1000)
        added = [
            AddAction(file.path, file.size, {self.partition_by: file.partition}, now, True, json.dumps(file.stats))
            for file in files
        ]
        if not table:
            whole = Schema.from_arrow(schema.append(pa.field(self.partition_by, pa.string())))
            create_table_with_add_actions(
                self.uri, whole, added, partition_by=self.partition_by, storage_options=self.storage_options
            )
            return 0
        live, types = self._files_of(table), _types_of(table)
        if files and files[0].path in {file.path for file in live}:  # the answer to an earlier attempt was lost
            return table.version()
        if unlike := [column for column in schema if types.get(column.name.lower(), column.type) != column.type]:
            raise FraudrayError(f"'{unlike[0].name}' has changed its type in {self.place}. Run the same command again.")
        if new := [column for column in schema if column.name.lower() not in types]:
            table.alter.add_columns(Schema.from_arrow(pa.schema(new)).fields)
        removed = [
            RemoveAction(path=file.path, data_change=True, deletion_timestamp=now)
            for file in live
            if file.partition in replaced
        ]
        if added or removed:
            table.create_write_transaction([*added, *removed], "append", table.schema(), self.partition_by)
            table.update_incremental()
        return table.version()

    def _files_of(self, table: DeltaTable) -> list[DataFile]:
        def bounds(values: dict[str, Any] | None) -> dict[str, str]:
            return {name: stats_time(value) for name, value in (values or {}).items() if isinstance(value, datetime)}

        return [
            DataFile(
                unquote(action["path"]),
                action["size_bytes"],
                action["partition"][self.partition_by] or "",
                {"minValues": bounds(action.get("min")), "maxValues": bounds(action.get("max"))},
            )
            for action in pa.table(table.get_add_actions()).to_pylist()
        ]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as error:
            cause = without_secrets(" ".join(str(error).split()))
            failure = FraudrayError if self.place.is_local else RunError
            raise failure(
                f"Cannot append to {self.place} ({cause}). Once that is fixed, the same command resumes."
            ) from None


def stats_time(moment: datetime) -> str:
    """A time as a file's statistics spell it, which sorts as the times do."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _types_of(table: DeltaTable) -> dict[str, pa.DataType]:
    return {column.name.lower(): column.type for column in pa.schema(table.schema().to_arrow())}
