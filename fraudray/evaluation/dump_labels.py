"""Labels that are a column of files of whole transactions. They are joined by file and row, or else by id."""

import numpy as np

from fraudray.columns import Col
from fraudray.data.keys import NO_KEY
from fraudray.data.labels.files import FRAUDS_ONLY, LabelFiles
from fraudray.data.reading.source import Source
from fraudray.errors import FraudrayError
from fraudray.evaluation.corrections import copy_rule, group_copies, places_of, read_copies
from fraudray.evaluation.facts import Sources, read_batches, rows_of
from fraudray.evaluation.served import ServedScores, content_of, contents_of
from fraudray.evaluation.unknown_ids import count_unknown_ids
from fraudray.reporting.measures.metrics import distinct

# What the label files say of a row's id, as bits, and the label that follows from each combination.
_LEGITIMATE, _FRAUD, _BOTH = 1, 2, 3
_LABEL_OF = np.array([-1, 0, 1, -1], np.int8)


def add_dump_labels(
    served: ServedScores, files: LabelFiles, ambiguous: np.ndarray, sources: Sources
) -> tuple[int, list[str], int]:
    """Fill in the column `label`. `ambiguous` marks the rows whose id another transaction has too.

    It gives the number of labels that match no scored row, the accepted faults, and the number of unknown ids.
    """
    contents = [content_of(source.fingerprint()) for source in files.sources]
    numbered = {
        served.files.get(content, len(served.files) + n): files.sources[n] for n, content in enumerate(contents)
    }
    if not served.spec.id:
        _refuse_other_files(served, files)
    said, strangers, without_id = _read_labels(served, numbered)
    by_id, labels = ~served.from_files(contents), served[Col.LABEL]
    accepted = []
    if count := len(distinct(served["key"][by_id & ambiguous & (said > 0)])):
        finding = f"{count:,} value(s) of '{served.spec.id}' each fit several different scored transactions."
        cure = (
            "Pass the very files that were scored as --labels, or make the spec's id a list of columns that is unique"
        )
        accepted = [files.refuse_unless_accepted(finding, cure, "--accept-shared-ids")]
    disputed = (said == _BOTH) | (~by_id & (labels < 0) & (said > 0))
    _settle(served, numbered, distinct(served["key"][disputed]), said)
    if count := len(distinct(served["key"][by_id & (said == _BOTH)])):
        raise FraudrayError(
            f"{count:,} value(s) of '{served.spec.id}' are labelled both fraud and legitimate in --labels. "
            "Keep one label for each, or pass the very files that were scored."
        )
    np.copyto(labels, _LABEL_OF[said], where=by_id)
    unknown = count_unknown_ids(served, strangers, files, sources) if by_id.any() else 0
    return len(strangers) + without_id, accepted, unknown


def _read_labels(served: ServedScores, files: dict[int, Source]) -> tuple[np.ndarray, np.ndarray, int]:
    """Label the rows whose own file is among the labels.

    It gives what is said of each row's id, the keys of the labels that match no scored row, and the number of such
    labels in files without ids.
    """
    said, strangers, unmatched, has_legitimate = np.zeros(served.size, np.uint8), [np.zeros(0, np.uint64)], 0, False
    for file, source in files.items():
        for rows in read_batches(source, served.spec, [Col.ID, Col.LABEL]):
            labels = rows[Col.LABEL].to_numpy()
            has_legitimate |= bool((labels == 0).any())
            ours, theirs = rows_of(served, file, rows)
            served[Col.LABEL][ours] = labels[theirs]
            is_unmatched = labels >= 0
            is_unmatched[theirs] = False
            if "key" not in rows.column_names:
                unmatched += int(is_unmatched.sum())
                continue
            keys = rows["key"].to_numpy()
            theirs, ours = served.by_key.matches(keys)
            _note(said, ours, labels[theirs])
            is_unmatched[theirs] = False
            strangers.append(keys[is_unmatched & (keys != NO_KEY)])
    if not has_legitimate:
        raise FraudrayError(f"--labels has no legitimate transaction. {FRAUDS_ONLY}")
    return said, distinct(np.concatenate(strangers)), unmatched


def _note(said: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
    said[rows[labels == 0]] |= _LEGITIMATE
    said[rows[labels == 1]] |= _FRAUD


def _settle(served: ServedScores, files: dict[int, Source], keys: np.ndarray, said: np.ndarray) -> None:
    """Give all copies of a transaction with one of these keys the label of the newest, as training does."""
    if (rows := read_copies(keys, files, served.spec, (Col.LABEL,))) is None:
        return
    labels, rule = rows[Col.LABEL].to_numpy().copy(), copy_rule(files, served.spec)
    copies, groups = group_copies(rows, rule)
    if len(copies):
        labels[groups.members] = rule.labels(copies, groups)
    theirs, ours = served.by_key.matches(rows["key"].to_numpy())
    is_own_row = served["place"][ours] == places_of(rows)[theirs]
    served[Col.LABEL][ours[is_own_row]] = labels[theirs[is_own_row]]
    said[ours] = 0
    _note(said, ours, labels[theirs])


def _refuse_other_files(served: ServedScores, files: LabelFiles) -> None:
    """Without an id, the label files must be the very files that were scored."""
    labelled, name = contents_of(source.fingerprint() for source in files.sources), served.spec.name
    others = [file["path"] for file in served.inputs if content_of(file) not in labelled]
    if changed := set(others) & set(map(str, files.sources)):
        raise FraudrayError(
            f"{min(changed)} has changed since it was scored, and spec '{name}' has no id to match its rows by. "
            "Score it again."
        )
    if len(others) == len(served.inputs):
        raise FraudrayError(
            f"Spec '{name}' has no id, so labels are found by file and row, and --labels must name the "
            f"files that were scored, such as {others[0]}."
        )
