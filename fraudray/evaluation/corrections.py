"""Transactions that were delivered or scored more than once: their first score, and their newest facts and label."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.source import Source
from fraudray.evaluation.facts import ROLES, Sources, as_stored, folders_by_spec, read_batches
from fraudray.evaluation.lookups import FactTables
from fraudray.evaluation.served import ROWS_A_FILE, KeyIndex, ServedScores, contents_of, is_blank
from fraudray.history.copies import CopyRule, Origin, able_to_correct, has_input_columns
from fraudray.history.repeated_ids import Groups, group_transactions
from fraudray.reporting.measures.metrics import distinct


def find_repeats(served: ServedScores) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the rows that an earlier folder had scored, and one of the rows whose id another transaction has."""
    repeated, ambiguous = np.zeros(served.size, bool), np.zeros(served.size, bool)
    repeated[1:] = served["place"][1:] == served["place"][:-1]
    repeated[1:] &= served["folder"][1:] != served["folder"][:-1]
    rows = served.by_key.repeated_rows()
    rows = rows[~repeated[rows]]
    # In several steps, since ids that restart each day make this nearly every row.
    for some in (rows[served["key"][rows] % 16 == step] for step in range(16)):
        keys, cards, times = (served[name][some] for name in ("key", Col.CARD, Col.TIME))
        by_id = Groups.of(np.arange(len(some)), [keys], None)
        if not len(by_id.members):
            continue
        # Where a copy's card and time are unknown, it is matched by its id alone.
        unknown = by_id.members[by_id.highest((is_blank(Col.CARD, cards) & is_blank(Col.TIME, times))[by_id.members])]
        cards[unknown], times[unknown] = 0, 0
        copies = Groups.of(some, [keys], None) if served.spec.version else Groups.of(some, [keys, cards], times)
        is_copy = np.zeros(served.size, bool)
        if len(copies.members):
            folders = served["folder"][copies.members]
            repeated[copies.members] = -folders < copies.highest(-folders)
            is_copy[np.delete(copies.members, copies.starts)] = True
        transactions = np.add.reduceat((~is_copy[some[by_id.members]]).astype(np.int64), by_id.starts)
        ambiguous[some[by_id.members]] = (transactions > 1)[by_id.number]
    return repeated, ambiguous


def add_corrected_facts(served: ServedScores, sources: Sources, tables: FactTables) -> None:
    """Give a row the facts of a correction in its folder's history, where that was what was scored."""
    for spec, numbers in folders_by_spec(served).items():
        read = {}
        for number in numbers:
            manifest = served.folders[number].manifest
            inputs, history = (
                {served.files[content]: sources[content] for content in contents_of(files) & sources.keys()}
                for files in (manifest.inputs, manifest.history)
            )
            able = set(map(str, able_to_correct(spec, list(inputs.values()), list(history.values()))))
            if inputs and able:
                read[number] = inputs, {file: source for file, source in history.items() if str(source) in able}
        keys = _keys_with_copies(
            served, {n: source for _, inputs in read.values() for n, source in inputs.items()}, spec
        )
        files = {n: source for inputs, history in read.values() for n, source in (inputs | history).items()}
        if (rows := read_copies(keys, files, spec, ROLES, tables)) is not None:
            for number, (inputs, history) in read.items():
                folder_rows = rows.filter(pc.is_in(rows[Col.FILE], pa.array([*inputs, *history], pa.int64())))
                _correct(served, number, folder_rows, copy_rule(files, spec))


def read_copies(
    keys: np.ndarray, files: Mapping[int, Source], spec: Spec, roles: tuple[str, ...], tables: FactTables | None = None
) -> pa.Table | None:
    """The usable rows that have one of the `keys`, each with the number of its `file`. None if there are none."""
    wanted, parts = KeyIndex(keys), []
    for file, source in files.items() if len(keys) else ():
        if has_input_columns(source, spec):
            for rows in read_batches(
                source, spec, list({Col.ID, Col.CARD, Col.TIME, Col.VERSION, *roles}), tables=tables
            ):
                chosen = np.sort(wanted.matches(rows["key"].to_numpy())[0])
                chosen = chosen[rows[Col.PROBLEM].to_numpy()[chosen] == 0]
                parts.append(rows.take(chosen).append_column(Col.FILE, [np.full(len(chosen), file)]))
    return pa.concat_tables(parts, promote_options="permissive") if sum(map(len, parts)) else None


def copy_rule(files: Mapping[int, Source], spec: Spec) -> CopyRule:
    return CopyRule(Col.CARD, bool(spec.version), {file: Origin.of(source) for file, source in files.items()})


def group_copies(rows: pa.Table, rule: CopyRule) -> tuple[pa.Table, Groups]:
    """Those of the rows that have a copy among them, and their groups."""
    names = () if rule.by_version else rows.column_names
    keys = [rows[name].to_numpy() for name in ("key", Col.CARD) if name == "key" or name in names]
    groups = group_transactions(rows, np.arange(len(rows)), keys, rule.by_version, rule.folder_days)
    return rows.take(groups.members), groups


def places_of(rows: pa.Table) -> np.ndarray:
    return rows[Col.FILE].to_numpy() * ROWS_A_FILE + rows[Col.ROW].to_numpy()


def _keys_with_copies(served: ServedScores, files: Mapping[int, Source], spec: Spec) -> np.ndarray:
    """The keys of the scored rows whose id is also at another place in these files."""
    copied_keys = [np.zeros(0, np.uint64)]
    for file, source in files.items():
        for rows in read_batches(source, spec, [Col.ID]) if has_input_columns(source, spec) else ():
            theirs, ours = served.by_key.matches(rows["key"].to_numpy())
            elsewhere = served["place"][ours] != file * ROWS_A_FILE + rows[Col.ROW].to_numpy()[theirs]
            copied_keys.append(served["key"][ours[elsewhere]])
    return distinct(np.concatenate(copied_keys))


def _correct(served: ServedScores, folder: int, rows: pa.Table, rule: CopyRule) -> None:
    copies, groups = group_copies(rows, rule)
    if not len(copies):
        return
    newest, places = rule.newest(copies, groups), places_of(copies)
    theirs, ours = served.by_key.matches(copies["key"].to_numpy())
    superseded = ~newest[theirs] & (served["place"][ours] == places[theirs]) & (served["folder"][ours] == folder)
    winners = copies.take(groups.first_by(~newest, places)[theirs[superseded]])
    for name, values in as_stored(served, winners).items():
        served[name][ours[superseded]] = values
