"""The scored rows of many folders, as columns of plain numbers: about 50 bytes a row, so that a month fits in memory.

A row's `place` is one number for its file and its row in that file, and its `key` is the hash of its id.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.reading.rows import KEPT
from fraudray.errors import FraudrayError
from fraudray.evaluation.scores_folder import ScoresFolder
from fraudray.scoring.policy.loading import RULE
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE

Fingerprint = Mapping[str, Any]
Content = tuple[int, str]
ROWS_A_FILE = 2**40
NO_DAY = np.int32(-(2**31))
_ROWS_A_STEP = 2_000_000
_BLANKS: dict[str, np.generic] = {
    "place": np.int64(-1),
    "key": NO_KEY,
    "folder": np.int16(-1),
    **dict.fromkeys(["alert", "champion_alert"], np.False_),
    Col.TIME: np.int64(NO_TIME),
    "day": NO_DAY,
    Col.CARD: NO_KEY,
    **dict.fromkeys([Col.AMOUNT, Col.WEIGHT], np.float32("nan")),
    **dict.fromkeys([Col.LABEL, Col.APPLIES], np.int8(-1)),
    **dict.fromkeys(["score", "shadow", "champion"], np.float64("nan")),
}
_NO_TEXT = np.int32(-1)


def content_of(file: Fingerprint) -> Content:
    """What identifies a file, wherever it has moved."""
    return file["size"], file["digest"]


def contents_of(files: Iterable[Fingerprint]) -> set[Content]:
    return set(map(content_of, files))


def is_blank(name: str, values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if values.dtype.kind == "f" else values == _BLANKS.get(name, _NO_TEXT)


class KeyIndex:
    """Finds rows by their keys, which may repeat."""

    def __init__(self, keys: np.ndarray) -> None:
        self.order = np.argsort(keys).astype(np.uint32)
        self.rising = keys[self.order]

    def matches(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of a position in `keys` and a row that has that key."""
        order = np.argsort(keys)  # rising keys are found several times as fast
        first, end = (np.searchsorted(self.rising, keys[order], side) for side in ("left", "right"))
        counts = np.where(keys[order] == NO_KEY, 0, end - first)
        places = np.repeat(end - np.cumsum(counts), counts) + np.arange(counts.sum())
        return np.repeat(order, counts), self.order[places]

    def repeated_rows(self) -> np.ndarray:
        """The rows whose key another row has too."""
        follows = np.append(False, self.rising[1:] == self.rising[:-1])[: len(self.rising)] & (self.rising != NO_KEY)
        return self.order[follows | np.roll(follows, -1)]


@dataclass
class ServedScores:
    """Scored rows in the order of their places, which settles ties. Later stages add columns, and drop used ones."""

    folders: Sequence[ScoresFolder]  # in the order in which they were served; the column `folder` points into them
    files: dict[Content, int]  # the number of each file that they name
    size: int
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    _texts: dict[str, list[pa.Array]] = field(default_factory=lambda: defaultdict(list))

    def __getitem__(self, name: str) -> np.ndarray:
        """A column, which is blank until it is filled."""
        if name not in self.columns:
            self.columns[name] = np.full(self.size, _BLANKS.get(name, _NO_TEXT))
        return self.columns[name]

    def __setitem__(self, name: str, values: np.ndarray) -> None:
        self.columns[name] = values

    @property
    def inputs(self) -> list[Fingerprint]:
        return [file for folder in self.folders for file in folder.manifest.inputs]

    @property
    def spec(self) -> Spec:
        """The latest folder's spec, which says how labels are read and when days begin."""
        return self.folders[-1].spec

    @property
    def weights(self) -> np.ndarray | None:
        """The rows' weights, if the latest spec has a `weight`."""
        return self[Col.WEIGHT] if self.spec.weight else None

    @cached_property
    def decisions(self) -> Counter[tuple[str | None, str]]:
        """The rows of each rule and action, with the latest policy's first. The column `decision` points into them."""
        counts = Counter[tuple[str | None, str]]()
        for folder in reversed(self.folders):
            counts.update(folder.decisions)
        return counts

    def spec_with(self, key: str) -> Spec | None:
        """The latest of the folders' specs that has a key."""
        return next((folder.spec for folder in reversed(self.folders) if getattr(folder.spec, key)), None)

    @cached_property
    def by_key(self) -> KeyIndex:
        return KeyIndex(self["key"])

    def steps(self) -> list[slice]:
        """All rows in slices, for work that would take too much memory at once."""
        return [slice(start, start + _ROWS_A_STEP) for start in range(0, self.size, _ROWS_A_STEP)]

    def rows_between(self, first: int, last: int) -> np.ndarray:
        """The rows from one place up to and including another."""
        return np.arange(*np.searchsorted(self["place"], [first, last + 1]))

    def from_folders(self, numbers: Iterable[int]) -> np.ndarray:
        """A mask of some folders' rows."""
        return np.isin(np.arange(len(self.folders)), list(numbers))[self["folder"]]

    def from_files(self, contents: Iterable[Content]) -> np.ndarray:
        """A mask of the rows that were read from some files."""
        mask = np.zeros(self.size, bool)
        for start in (self.files[content] * ROWS_A_FILE for content in contents if content in self.files):
            mask[slice(*np.searchsorted(self["place"], [start, start + ROWS_A_FILE]))] = True
        return mask

    def coded(self, name: str, values: pa.Array) -> np.ndarray:
        """Values of a text column as the numbers under which they are stored."""
        try:
            encoded = values.dictionary_encode()
            texts = encoded.dictionary.cast(pa.string())
        except pa.ArrowException:
            raise FraudrayError(f"Cannot group --by '{name.removeprefix(KEPT)}', which holds {values.type}.") from None
        start = sum(map(len, self._texts[name]))
        self._texts[name].append(texts)
        return np.asarray(pc.add(encoded.indices.cast(pa.int32()), start).fill_null(-1), np.int32)

    def texts(self, name: str) -> pa.Array:
        """The text of each stored number of a column."""
        return pa.concat_arrays([pa.array([], pa.string()), *self._texts[name]])

    def take_segment(self, name: str, texts: pa.Array) -> pd.Categorical:
        """Remove a text column, and give it with these `texts` for its numbers."""
        encoded, numbers = texts.dictionary_encode(), self[name]
        del self.columns[name]
        codes = np.append(encoded.indices.fill_null(-1).to_numpy(), _NO_TEXT)[numbers]
        return pd.Categorical.from_codes(codes, pd.Index(encoded.dictionary.to_pandas()))

    def keep(self, rows: np.ndarray) -> None:
        """Keep the rows of a mask or a list of positions. One column at a time is copied."""
        for name in self.columns:
            self.columns[name] = self.columns[name][rows]
        self.size = len(self["score"])

    def end_joining(self) -> None:
        """Free the memory that only joining needs. Of each row's time, its `day` stays."""
        vars(self).pop("by_key", None)
        self.columns = {name: values for name, values in self.columns.items() if name not in ("place", "key")}
        for rows in self.steps():
            times = self[Col.TIME][rows]
            self["day"][rows][times != NO_TIME] = clock.local_days(times[times != NO_TIME], self.spec.timezone)
        self.columns.pop(Col.TIME, None)


def read_served(folders: Sequence[ScoresFolder], by: Sequence[str] = ()) -> ServedScores:
    """The columns `place`, `key`, `folder`, `score` and `alert`; and any `shadow`, `decision` and `kept.NAME`."""
    inputs = sorted((file for folder in folders for file in folder.manifest.inputs), key=lambda file: file["path"])
    contents = dict.fromkeys(
        map(content_of, [*inputs, *(file for folder in folders for file in folder.manifest.history)])
    )
    files = {content: number for number, content in enumerate(contents)}
    served, end = ServedScores(folders, files, sum(folder.manifest.rows_scored for folder in folders)), 0
    for number, folder in enumerate(folders):
        paths = pa.array([file["path"] for file in folder.manifest.inputs], pa.string())
        starts = pa.array([files[content_of(file)] * ROWS_A_FILE for file in folder.manifest.inputs], pa.int64())
        for part in folder.read(by):
            rows, end = slice(end, end + len(part)), end + len(part)
            served["place"][rows] = pc.add(starts.take(pc.index_in(part["source_file"], paths)), part["source_row"])
            served["folder"][rows], served["score"][rows], served["alert"][rows] = number, part["score"], part["alert"]
            if folder.spec.id:
                served["key"][rows] = keys_of(part[folder.spec.id].cast(pa.string()).combine_chunks())
            if SHADOW_SCORE in part.column_names:
                served["shadow"][rows] = part[SHADOW_SCORE].cast(pa.float64()).to_numpy()
            if own := folder.decisions:
                places = pc.index_in(part[RULE], pa.array([rule for rule, _ in own], pa.string()))
                served["decision"][rows] = np.array(list(map(list(served.decisions).index, own)))[places.to_numpy()]
            for name in set(by) & set(part.column_names):
                served[KEPT + name][rows] = served.coded(KEPT + name, part[name].combine_chunks())
    served.keep(np.argsort(served["place"], kind="stable"))
    return served
