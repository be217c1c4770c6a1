"""A column of dispute statuses, in a feed or in the table itself, and the spec's lists that class its words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.infer_spec.draft import Draft, listed, quoted
from fraudray.data.infer_spec.profile import Column
from fraudray.data.labels.statuses import CLASSES, holds_statuses, is_named_like_status
from fraudray.data.labels.vocabulary import IGNORED, REPORTED, REVERSED, usual_meaning
from fraudray.data.reading.values.statuses import BLANK, status_words

LEGITIMATE = r"legit\w*|genuine|(not?|non) fraud\w*|good|clean|valid|ok|normal"
_WITHDRAWN = r"revers\w+|withdra\w+|cancel\w*|void\w*|won|overturned"
_A_STATUS = r"status|stage|outcome|disposition|resolution|event"
_WHY = {REPORTED: "these report a fraud", REVERSED: "these withdraw one", IGNORED: "these say nothing about fraud"}


def find_feed_status(feed: list[Column]) -> Column | None:
    """The column that says what became of each report, by its values or else by its name."""

    def fits(column: Column) -> bool:
        meanings = set(_meanings(column).values())
        if holds_statuses(set(column.statuses)) or (is_named_like_status(column.name) and REVERSED in meanings):
            return True
        is_all_known = column.distinct > 1 and meanings == {REPORTED}
        return is_all_known or (column.says(_A_STATUS) and not column.is_flag)

    def rank(column: Column) -> tuple[bool, bool, float, bool]:
        meanings = list(_meanings(column).values())
        known = 1 - meanings.count(None) / len(meanings)
        return REVERSED in meanings, IGNORED in meanings, known, column.says(_A_STATUS)

    # A column with words for legitimate rows, and none for a reversal, is a label.
    columns = [column for column in feed if column.statuses and not _holds_verdicts(column)]
    return max(filter(fits, columns), key=rank, default=None)


def is_dispute_status(column: Column) -> bool:
    """Whether a column of the table holds each dispute's status, and is empty or says so where there was none."""
    if not column.statuses or column.is_numeric or _holds_verdicts(column):
        return False
    meanings = _meanings(column)
    is_named = column.says("dispute|chargeback|fraud|case|claim") and column.says(f"{_A_STATUS}|state|result")
    has_both = {REPORTED, REVERSED} <= set(meanings.values()) and holds_statuses(set(column.statuses))
    undisputed = [word for word, meaning in meanings.items() if meaning == IGNORED]
    return (has_both or (is_named and REPORTED in meanings.values())) and _rows_with(
        column, [BLANK, *undisputed]
    ).mean() > 0.5


def class_statuses(draft: Draft, column: Column, in_feed: bool) -> dict[str, np.ndarray]:
    """Write the lists of a column's statuses, and ask about unknown words. Return a mask of each list's rows."""
    meanings = _meanings(column)
    unknown = [word for word, meaning in meanings.items() if not meaning]
    if in_feed and len(meanings) == len(unknown) == 1:  # the only word of a list of frauds
        meanings, unknown = {unknown[0]: REPORTED}, []
    if in_feed and column.filled < len(column.values):
        meanings[BLANK] = REPORTED
    lists = {key: [word for word, meaning in meanings.items() if meaning == key] for key in CLASSES}
    question = f"list each of {listed(unknown)}, in {quoted(column.name)}, under 'reported', 'reversed' or 'ignored'"
    if in_feed and len(unknown) == len(meanings):
        draft.need("label_status", quoted(column.name), question)
        for key in CLASSES:
            draft.suggest(key, "[?]", _WHY[key])
        return {key: _rows_with(column, []) for key in CLASSES}
    if in_feed:
        draft.set("label_status", quoted(column.name), "the column of the labels that says what became of each")
    for key in filter(lists.get, CLASSES):
        draft.set(key, listed(lists[key]), _WHY[key])
    if in_feed and not lists[REVERSED]:
        draft.set(REVERSED, "[reversed, won]", "a guess, since the sample has no reversal")
    if unknown:
        draft.report(f"Some statuses are not known: {question}.")
    return {key: _rows_with(column, words) for key, words in lists.items()}


def _holds_verdicts(column: Column) -> bool:
    return bool(column.statuses_like(LEGITIMATE)) and not column.statuses_like(_WITHDRAWN)


def _meanings(column: Column) -> dict[str, str | None]:
    """Each of a column's statuses, with the list that it usually belongs in."""
    if column.is_flag and column.says(_WITHDRAWN):
        reversals = column.statuses_like("1|true|t|yes|y")
        return {word: REVERSED if word in reversals else REPORTED for word in column.statuses}
    reversals = column.statuses_like(_WITHDRAWN) if is_named_like_status(column.name) else []
    return {word: usual_meaning(word) or (REVERSED if word in reversals else None) for word in column.statuses}


def _rows_with(column: Column, words: list[str]) -> np.ndarray:
    members = status_words(pa.array(words, pa.string())).dictionary_decode()
    return np.asarray(pc.is_in(status_words(column.text).dictionary_decode(), members))
