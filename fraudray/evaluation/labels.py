"""Finding each scored row in other files: its label, and the facts that the fraud team's measures need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import NO_TIME
from fraudray.errors import FraudrayError
from fraudray.features.keys import NO_KEY, keys_of
from fraudray.reading.rows import KEPT, read_rows
from fraudray.reading.source import Source
from fraudray.specs import Spec

Fingerprint = Mapping[str, Any]
_ROWS_A_FILE = 2**40
_FACTS = {
    "id": pa.string(),
    "label": pa.int8(),
    "time": pa.int64(),
    "card": pa.uint64(),
    "amount": pa.float32(),
    "category": pa.string(),
}


def content_of(file: Fingerprint) -> tuple[int, str]:
    return file["size"], file["digest"]


def read_facts(sources: Sequence[Source], spec: Spec, roles: Sequence[str], by: Sequence[str]) -> pa.Table:
    """`place`, the facts and the `by` columns (as text, under `kept.NAME`); null where not in a file or in `roles`."""
    schema = pa.schema({"place": pa.int64()} | _FACTS | {KEPT + name: pa.string() for name in by})
    tables = [schema.empty_table()]
    for file, source in enumerate(sources):
        its_roles = [role for role in roles if getattr(spec, role) and source.find([getattr(spec, role)])]
        for rows in read_rows(source, range(len(source.group_rows)), spec, its_roles, list(source.find(by))):
            found = {"place": file * _ROWS_A_FILE + rows["row"].to_numpy()}
            for name in schema.names[1:]:
                has = name in rows.column_names
                found[name] = _fact(name, rows[name].combine_chunks()) if has else pa.nulls(len(rows))
            tables.append(pa.table(found).cast(schema))
    return pa.concat_tables(tables).combine_chunks()


def _fact(name: str, values: pa.Array) -> pa.Array:
    if name in ("label", "time", "card", "amount"):
        numbers = keys_of(values) if name == "card" else values.to_numpy()
        blank = {"label": -1, "time": NO_TIME, "card": NO_KEY, "amount": np.inf}[name]
        return pa.array(numbers, mask=(numbers == blank) | (numbers != numbers))
    return as_text(name.removeprefix(KEPT), values)


def as_text(column: str, values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise FraudrayError(f"Cannot group --by '{column}', which holds {values.type}.") from None


def places_in(scores: pa.Table, scored_files: Sequence[Fingerprint], files: Sequence[Fingerprint]) -> pa.Array:
    """Each scored row's `place` among `files`, or null where none of them has the content that was scored."""
    by_content = {content_of(file): number for number, file in enumerate(files)}
    twins = pa.array([by_content.get(content_of(file)) for file in scored_files], pa.int64())
    scored_file = pc.index_in(scores["source_file"], pa.array([file["path"] for file in scored_files], pa.string()))
    return pc.add(pc.multiply(twins.take(scored_file), _ROWS_A_FILE), scores["source_row"])


def match_labels(
    scores: pa.Table,
    scored_files: Sequence[Fingerprint],
    labels: pa.Table,
    sources: Sequence[Source],
    spec: Spec,
    checked: bool,
) -> pa.Array:
    """For each scored row, its position in `labels`, or null. Unless they are `checked`, labels must not conflict."""
    label_files = [source.fingerprint() for source in sources]
    contents = set(map(content_of, label_files))
    others = [file["path"] for file in scored_files if content_of(file) not in contents]
    # The very files that were scored give the same answer as ids, and also where ids repeat or are missing.
    if spec.id and others:
        ids = scores[spec.id].cast(pa.string())
        return (
            pc.index_in(ids, labels["id"].combine_chunks(), skip_nulls=True)
            if checked
            else _by_id(ids, labels, spec.id)
        )
    for path in sorted(set(others) & {file["path"] for file in label_files}):
        raise FraudrayError(
            f"{path} has changed since it was scored, and spec '{spec.name}' has no id to match its rows by. "
            "Score it again."
        )
    if len(others) == len(scored_files):
        raise FraudrayError(
            f"Spec '{spec.name}' has no id, so labels are found by file and row, and --labels must name the "
            f"files that were scored, such as {others[0]}."
        )
    return pc.index_in(places_in(scores, scored_files, label_files), labels["place"].combine_chunks())


def _by_id(ids: pa.ChunkedArray, labels: pa.Table, column: str) -> pa.Array:
    known = pc.if_else(labels["label"].is_valid(), labels["id"], None).combine_chunks()
    if len(labels) and labels["id"].null_count == len(labels):
        raise FraudrayError(f"The --labels files have no '{column}' column to join the scores by.")
    position = pc.index_in(ids, known, skip_nulls=True)
    first = pc.index_in(known, known, skip_nulls=True)
    disagrees = pc.not_equal(labels["label"], labels["label"].take(first))
    if conflicts := pc.sum(pc.is_in(known.filter(disagrees), ids.combine_chunks())).as_py():
        raise FraudrayError(
            f"{conflicts:,} value(s) of '{column}' are labelled both fraud and legitimate in --labels. "
            "Keep one label for each, or pass the very files that were scored."
        )
    return position
