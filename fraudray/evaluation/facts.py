"""The facts of scored transactions (time, card, amount, category, whether a label applies), read back from files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from fraudray.clock import HOUR, NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import keys_of
from fraudray.data.reading.listing import Listed, list_again
from fraudray.data.reading.rows import KEPT, has_role, read_rows, spec_columns
from fraudray.data.reading.source import Source, inspect_all, with_empty_columns
from fraudray.errors import FraudrayError
from fraudray.evaluation.lookups import FactTables
from fraudray.evaluation.served import ROWS_A_FILE, Content, ServedScores, content_of, contents_of, is_blank
from fraudray.history.copies import has_input_columns

ROLES = (Col.TIME, Col.CARD, Col.AMOUNT, Col.CATEGORY, Col.APPLIES, Col.WEIGHT)
WHERE_FACTS_ARE = (
    "The scored files have it; if they have moved or were rewritten, name them with --data. "
    "Name a lookup's table with --lookup."
)
Sources = Mapping[Content, Source]


def find_sources(served: ServedScores, opened: Sequence[Source], moved: Sequence[Listed]) -> Sources:
    """The folders' inputs and history, as far as they are unchanged: `opened`, among `moved`, or where they were."""
    sources = {content_of(source.fingerprint()): source for source in opened}
    for folder in served.folders:
        files = [file for file in folder.manifest.inputs + folder.manifest.history if content_of(file) not in sources]
        sizes, wanted = {file["size"] for file in files}, contents_of(files)
        for source in inspect_all([*list_again(files), *(file for file in moved if file.size in sizes)], folder.spec):
            if (content := content_of(source.fingerprint())) in wanted:
                sources[content] = source
        # The run checked its files, so a column that one lacks is only a dropped entity's.
        keys = folder.spec.lineage.file_columns(folder.spec.entities.values())
        for content in contents_of(folder.manifest.inputs + folder.manifest.history) & sources.keys():
            sources[content] = with_empty_columns(sources[content], keys)
    return {content: source for content, source in sources.items() if content in served.files}


def folders_by_spec(served: ServedScores) -> dict[Spec, list[int]]:
    """The numbers of the folders that read their files alike."""
    numbers_by_spec: dict[Spec, list[int]] = {}
    for number, folder in enumerate(served.folders):
        numbers_by_spec.setdefault(folder.spec, []).append(number)
    return numbers_by_spec


def columns_in(source: Source, spec: Spec, by: Sequence[str]) -> list[str]:
    """Those of the `by` columns that a file has, or has the key to look up."""
    needed = {name: spec.lineage.copied_from(name) for name in by}
    return [name for name, columns in needed.items() if len(source.find(columns)) == len(columns)]


def read_batches(
    source: Source, spec: Spec, roles: Sequence[str], by: Sequence[str] = (), tables: FactTables | None = None
) -> Iterator[pa.Table]:
    """A file's typed rows, with those of the `roles` and `by` columns that it has. The id becomes a `key`.

    A column from a lookup needs its table too.
    """
    file_roles, kept = [role for role in roles if has_role(source, spec, role)], columns_in(source, spec, by)
    lookups = tables.behind(spec, [*spec_columns(spec, file_roles), *kept]) if tables and spec.lookups else {}
    if spec.lookups and not lookups:
        file_roles = [role for role in file_roles if not spec.lineage.lookups_behind(spec_columns(spec, [role]))]
        kept = [name for name in kept if not spec.lineage.looked_up(name)]
    for rows in read_rows(source, range(len(source.group_rows)), spec, file_roles, kept, lookups=lookups):
        if Col.CARD in file_roles:
            rows = rows.drop_columns(Col.CARD).append_column(Col.CARD, [keys_of(rows[Col.CARD].combine_chunks())])
        if Col.ID in file_roles:
            rows = rows.drop_columns(Col.ID).append_column("key", [keys_of(rows[Col.ID].combine_chunks())])
        if len(rows):
            yield rows


def as_stored(served: ServedScores, rows: pa.Table) -> dict[str, np.ndarray]:
    """The facts among some typed rows' columns, in the form that `served` stores."""
    facts = {name: rows[name].to_numpy() for name in ROLES if name in rows.column_names and name != Col.CATEGORY}
    if Col.AMOUNT in facts:
        facts[Col.AMOUNT] = np.where(np.isinf(facts[Col.AMOUNT]), np.nan, facts[Col.AMOUNT])
    texts = [name for name in rows.column_names if name == Col.CATEGORY or name.startswith(KEPT)]
    return facts | {name: served.coded(name, rows[name].combine_chunks()) for name in texts}


def fill_blanks(served: ServedScores, ours: np.ndarray, rows: pa.Table, theirs: np.ndarray) -> None:
    """Give our rows the facts that they still lack, from the typed `rows` at the positions `theirs`."""
    for name, values in as_stored(served, rows).items() if len(ours) else ():
        lacking = is_blank(name, served[name][ours])
        served[name][ours[lacking]] = values[theirs[lacking]]


def rows_of(served: ServedScores, file: int, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The scored rows that came from a batch of the file with this number, and their positions in the batch."""
    places = file * ROWS_A_FILE + rows[Col.ROW].to_numpy()
    ours = served.rows_between(places[0], places[-1])
    return ours, np.searchsorted(places, served["place"][ours])


def renew_ids(served: ServedScores, sources: Sources) -> None:
    """Give the nights whose spec had another id the latest spec's, by which the labels are read.

    A file without the new id's columns keeps its ids, since then a column was only renamed.
    """
    spec = served.spec
    numbers = [
        number for number, folder in enumerate(served.folders) if spec.id and folder.spec.id not in (spec.id, None)
    ]
    files = {content_of(file): file["path"] for number in numbers for file in served.folders[number].manifest.inputs}
    for content, path in files.items():
        if content not in sources:
            raise FraudrayError(
                f"{path} was scored under another id than '{spec.id}', and is needed to find its rows' labels. Name "
                "it with --data if it has moved, or evaluate the nights of each id apart."
            )
        for rows in read_batches(sources[content], spec, [Col.ID]) if has_role(sources[content], spec, Col.ID) else ():
            ours, theirs = rows_of(served, served.files[content], rows)
            served["key"][ours] = rows["key"].to_numpy()[theirs]


def add_facts(
    served: ServedScores,
    sources: Sources,
    roles: Sequence[str],
    by: Sequence[str] = (),
    tables: FactTables | None = None,
) -> None:
    """Fill in each row's facts from its own file, as the spec that scored it reads that file.

    Which rows can get a label is a fact of the data, so where a spec does not say, the latest one that does decides.
    All rows are weighed alike, as the latest spec says.
    """
    for spec, numbers in folders_by_spec(served).items():
        inputs = contents_of(file for number in numbers for file in served.folders[number].manifest.inputs)
        for content in sorted(inputs & sources.keys(), key=served.files.__getitem__):
            is_weighed_alike = spec.weight == served.spec.weight
            own_roles = [role for role in roles if role != Col.WEIGHT or is_weighed_alike]
            batches = read_batches(sources[content], spec, own_roles, by, tables)
            if Col.WEIGHT in roles and served.spec.weight and not is_weighed_alike:
                batches = chain(batches, read_batches(sources[content], served.spec, [Col.WEIGHT], tables=tables))
            if Col.APPLIES in roles and not spec.label_applies and (other := served.spec_with("label_applies")):
                batches = chain(batches, read_batches(sources[content], other, [Col.APPLIES], tables=tables))
            for rows in batches:
                ours, theirs = rows_of(served, served.files[content], rows)
                is_of_spec = np.isin(served["folder"][ours], numbers)
                fill_blanks(served, ours[is_of_spec], rows, theirs[is_of_spec])


def add_facts_by_id(
    served: ServedScores, files: Sequence[Source], roles: Sequence[str], by: Sequence[str], tables: FactTables
) -> None:
    """Fill in the facts that are still blank from other files that have the rows' ids, such as a newer export."""
    spec, periods = served.spec, np.array([folder.period for folder in served.folders])
    for source in files:
        # A chargeback's status is not its payment's.
        file_roles = [
            role for role in roles if role not in (Col.APPLIES, Col.WEIGHT) or has_input_columns(source, spec)
        ]
        if has_role(source, spec, Col.ID) and (file_roles or columns_in(source, spec, by)):
            for rows in read_batches(source, spec, [Col.ID, *file_roles], by, tables):
                theirs, ours = served.by_key.matches(rows["key"].to_numpy())
                if Col.TIME in rows.column_names:  # an id that is used again on another day is another transaction's
                    times, (first, last) = rows[Col.TIME].to_numpy()[theirs], periods[served["folder"][ours]].T
                    fits = (times == NO_TIME) | (times >= first - HOUR) & (times <= last + HOUR)
                    theirs, ours = theirs[fits], ours[fits]
                fill_blanks(served, ours, rows, theirs)
