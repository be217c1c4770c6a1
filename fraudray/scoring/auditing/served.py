"""Finding a transaction's served score, and what was stored with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraudray.columns import Col
from fraudray.data.storage.batches import read_each
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import with_neighbours
from fraudray.scoring.manifest import ScoreManifest, read_manifest
from fraudray.scoring.review.stored_features import FEATURES, STORED


@dataclass(frozen=True)
class Served:
    """One row of a scores folder."""

    folder: Location
    manifest: ScoreManifest
    id: str | None
    source_file: str
    source_row: int
    score: float
    alert: bool
    reasons: list[dict[str, Any]]
    action: str | None = None  # with a policy
    rule: str | None = None

    @property
    def place(self) -> str:
        return f"{self.source_file}:{self.source_row}"

    def stored_features(self) -> dict[str, float] | None:
        """The row's features by name, if they were stored with the scores."""
        if not (rows := self._stored):
            return None
        names = [column.name for column in rows.schema if column.type == pa.float32()]
        return {name: float(rows[name].to_numpy()[0]) for name in names}

    def stored_row(self, features: FeatureSet) -> np.ndarray | None:
        """The same as a line of the model's matrix, with the row's neighbours."""
        if not (rows := self._stored):
            return None
        columns = [rows[name].to_numpy() for name in features.names]
        if not features.neighbours:
            return np.stack(columns)[:, 0]
        return with_neighbours(columns, rows[STORED + Col.NEIGHBOURS].combine_chunks(), features.layout.width)[0]

    def stored_neighbour_ids(self) -> list[str | None] | None:
        rows, name = self._stored, STORED + Col.NEIGHBOUR_IDS
        return rows[name][0].as_py() if rows and name in rows.column_names else None

    @cached_property
    def _stored(self) -> pa.Table | None:
        chosen = [("source_file", "=", self.source_file), ("source_row", "=", self.source_row)]
        file = self.folder / FEATURES
        return _read(file, lambda stream: pq.read_table(stream, filters=chosen)) if file.is_file() else None


def find_served(name: str, folders: Sequence[Location]) -> list[Served]:
    """Every score of the rows that have this id, or else this place, with the latest last."""
    manifests = list(zip(folders, read_each(read_manifest, folders), strict=True))
    for by_id in (True, False):
        if matches := [row for folder, manifest in manifests for row in _find_in(folder, manifest, name, by_id)]:
            return sorted(
                matches, key=lambda row: (row.manifest.created, str(row.folder), row.source_file, row.source_row)
            )
    return []


def _find_in(folder: Location, manifest: ScoreManifest, name: str, by_id: bool) -> list[Served]:
    id_column, (file, _, number) = manifest.model.spec.get("id"), name.rpartition(":")
    # A bare number is a row only where there are no ids to mistake it for.
    if not (id_column if by_id else number.isdecimal() and (file or not id_column)):
        return []

    def matches(stream: pa.NativeFile) -> list[dict[str, Any]]:
        part = pq.ParquetFile(stream)
        values = part.read([id_column if by_id else "source_row"])[0].cast(pa.string())
        places = np.flatnonzero(pc.equal(values, name if by_id else number).fill_null(False).to_numpy())
        rows = part.read().take(places).to_pylist() if len(places) else []
        return [row for row in rows if by_id or not file or f"/{row['source_file']}".endswith(f"/{file}")]

    parts = [folder / part for part in folder.files(recursive=False) if not part.startswith(("_", "."))]
    return [
        Served(
            folder,
            manifest,
            None if row.get(id_column) is None else str(row[id_column]),
            reasons=row.get("reasons") or [],
            **{name: row.get(name) for name in ("action", "rule") if name not in manifest.options.get("keep", ())},
            **{column: row[column] for column in ("source_file", "source_row", "score", "alert")},
        )
        for rows in read_each(lambda part: _read(part, matches), parts)
        for row in rows
    ]


def _read(file: Location, reader: Any) -> Any:
    try:
        return file.read(reader)
    except (OSError, IndexError, pa.ArrowException) as error:
        raise FraudrayError(f"Cannot read {file}: {str(error).splitlines()[0]}") from None
