"""Other scores of the same rows: a champion's, from folders or a plain file, and the shadow's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fraudray.arguments import Paths
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import ColumnError
from fraudray.data.reading.listing import Listing, as_list, list_files
from fraudray.data.reading.numbers import to_numbers
from fraudray.data.reading.rows import KEPT, has_role, require_role
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.storage.location import Location, input_name
from fraudray.errors import FraudrayError
from fraudray.evaluation.facts import add_facts, find_sources, read_batches
from fraudray.evaluation.finding import find_folders, holds_scores
from fraudray.evaluation.joining import LabelledScores
from fraudray.evaluation.judged_rows import in_training
from fraudray.evaluation.scores_folder import ScoresFolder, ScoringModel, common_folder
from fraudray.evaluation.served import ROWS_A_FILE, ServedScores, read_served
from fraudray.reporting.measures.metrics import distinct
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE

_A_SCORE = re.compile(r"score|risk|prob")


@dataclass(frozen=True)
class Champion:
    """The scores in `--champion`: folders from `score`, or else plain files."""

    name: str
    folders: Sequence[ScoresFolder]
    listing: Listing
    score_column: str | None

    @classmethod
    def open(cls, paths: Paths, score_column: str | None) -> "Champion":
        if holds_scores(paths):
            folders = ScoresFolder.open_all(find_folders(paths).finished, {})
            return cls(common_folder(folders), folders, Listing(), None)
        return cls(", ".join(map(input_name, as_list(paths))), [], list_files(paths), score_column)

    @property
    def locations(self) -> list[Location]:
        return [folder.folder for folder in self.folders] + self.listing.locations


def add_champion(labelled: LabelledScores, champion: Champion) -> None:
    """Add the column `champion`, with each transaction's first score. It is NaN where that must not be judged.

    Folders of scores also give `champion_alert`.
    """
    served = labelled.served
    served["champion"], is_seen = np.full(served.size, np.nan), np.zeros(served.size, bool)
    for folder in champion.folders:
        theirs = read_served([folder])
        pairs = [_same_places(served, theirs), _same_ids(served, theirs, labelled.ambiguous)]
        for rows, ours in pairs:
            theirs[Col.TIME][rows], theirs[Col.LABEL][rows] = served[Col.TIME][ours], served[Col.LABEL][ours]
        if not served.spec.time:
            add_facts(theirs, find_sources(theirs, labelled.plan.labels.sources, labelled.plan.moved.files), [Col.TIME])
        theirs["score"][in_training(theirs, [folder.served])] = np.nan
        for rows, ours in pairs:
            is_first = ~is_seen[ours]
            served["champion_alert"][ours[is_first]] = theirs["alert"][rows[is_first]]
            served["champion"][ours[is_first]], is_seen[ours] = theirs["score"][rows[is_first]], True
    if champion.listing.files and not served.spec.id:
        raise FraudrayError(f"A --champion file is joined by id, and spec '{served.spec.name}' names none.")
    for source in inspect_all(champion.listing.files, served.spec):
        if any(source.group_rows):
            _add_file(labelled, source, champion.score_column)


def _same_places(served: ServedScores, theirs: ServedScores) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and ours that came from the same row of the same file."""
    files = np.array([served.files.get(content, -1) for content in theirs.files], np.int64)
    places = files[theirs["place"] // ROWS_A_FILE] * ROWS_A_FILE + theirs["place"] % ROWS_A_FILE
    ours = np.searchsorted(served["place"], places)
    rows = np.flatnonzero(ours < served.size)
    rows = rows[served["place"][ours[rows]] == places[rows]]
    return rows, ours[rows]


def _same_ids(served: ServedScores, theirs: ServedScores, ambiguous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and ours that have the same id, where it names one transaction on both sides."""
    keys = theirs["key"].copy()
    keys[theirs.by_key.repeated_rows()] = 0
    rows, ours = served.by_key.matches(keys)
    return rows[~ambiguous[ours]], ours[~ambiguous[ours]]


def _add_file(labelled: LabelledScores, source: Source, named: str | None) -> None:
    served, spec = labelled.served, labelled.served.spec
    if not has_role(source, spec, "id") and source.find(["id"]):
        spec = spec.model_copy(update={"id": "id"})
    require_role(source, spec, Col.ID, "The champion's scores are joined to the transactions by it.")
    column = _score_column(source, spec, named)
    whole = FileColumns(source, spec, [column]).whole(column)
    for rows in read_batches(source, spec, [Col.ID], [column]):
        try:
            scores, unreadable = to_numbers(rows[KEPT + column].combine_chunks(), column=whole)
        except ColumnError as error:
            raise FraudrayError(f"Cannot use {source}. Column '{column}' {error}.") from None
        if (unreadable := unreadable | (rows[Col.PROBLEM].to_numpy() != 0)).any():
            raise FraudrayError(
                f"Record {rows[Col.ROW][int(unreadable.argmax())].as_py() + 1:,} of {source} has the wrong number of "
                f"fields, or a '{column}' that is not a number or yes/no. Fix it, or give --champion-score COLUMN."
            )
        theirs, ours = served.by_key.matches(np.where(np.isnan(scores), 0, rows["key"].to_numpy()))
        if labelled.ambiguous[ours].any():
            raise FraudrayError(
                f"Values of '{spec.id}' in {source} each fit several different scored transactions. Evaluate a period "
                "in which ids are unique, or make the spec's id a list of columns that is."
            )
        is_new = np.isnan(served["champion"][ours])
        served["champion"][ours[is_new]] = scores[theirs[is_new]]
        if count := len(distinct(served["key"][ours[served["champion"][ours] != scores[theirs]]])):
            raise FraudrayError(
                f"{count:,} or more value(s) of '{spec.id}' have several different scores in --champion, as in "
                f"{source}. Keep the one that was served first."
            )


def _score_column(source: Source, spec: Spec, named: str | None) -> str:
    """The column that was named, or `score`, or the only one that is named like a score, or the only other one."""
    if named or source.find(["score"]):
        source.require([named or "score"], "--champion-score must name a column of every champion file.")
        return named or "score"
    taken = source.find(filter(None, [spec.id, *spec.input_columns, spec.label])).values()
    others = [name for at, name in enumerate(source.header) if at not in taken and normalize_name(name)]
    for names in ([name for name in others if _A_SCORE.search(normalize_name(name))], others):
        if len(names) == 1:
            return names[0]
    raise FraudrayError(f"Which column of {source} is the champion's score? Name it with --champion-score COLUMN.")


def choose_shadow(served: ServedScores) -> tuple[ScoringModel | None, list[str]]:
    """The latest shadow that scored any row, and notes. The column `shadow` keeps only what of it can be judged."""
    if "shadow" not in served.columns:
        return None, []
    numbers = np.unique(served["folder"][~np.isnan(served["shadow"])]).tolist()
    shadows = {number: served.folders[number].shadow for number in numbers}
    if not shadows:
        return None, [f"The column {SHADOW_SCORE} is empty, so the shadow is not compared."]
    latest, notes = shadows[numbers[-1]], []
    if earlier := [number for number, shadow in shadows.items() if shadow.model_id != latest.model_id]:
        notes.append(f"Only the latest shadow, {latest.name}, is compared. {len(earlier)} night(s) had another.")
    served["shadow"][served.from_folders(earlier) | in_training(served, [latest] * len(served.folders))] = np.nan
    return latest, notes


def promote_shadow(served: ServedScores, shadow: ScoringModel | None) -> ScoringModel:
    """Make the shadow's scores those that are judged, and the served ones the champion's."""
    if not shadow:
        raise FraudrayError(f"--shadow needs scores with a column {SHADOW_SCORE}. `score --shadow MODEL` writes it.")
    served["champion"], served["score"] = served["score"], served.columns.pop("shadow")
    served["alert"] = served["score"] >= shadow.threshold
    return shadow
