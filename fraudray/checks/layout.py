"""How a run's rows lie in files and days, and which files are alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fraudray.checks.counting import Summaries
from fraudray.checks.summary import Summary
from fraudray.data.keys import keys_of
from fraudray.data.reading.values.compared import COMPARED

FEWEST_DAYS = 3  # to show a habit
# Shares of a day. Under the first it is only the late or early rows of other days' files, which are no fair sample.
_THIN, NEARLY_ALL = 0.2, 0.9
_ROWS_TO_STAND_ALONE = 100
_MOST_OF_A_NEW_VALUE = 0.2
_SURGE = 3  # times the usual rows
_MOST_OF_A_DAY = 0.7
WEEK = 7
_CALENDAR_FOLDER = re.compile(r"(year|month|day|week)=.*|[^=]*=\d{4}-?\d\d-?\d\d\b.*")


@dataclass(frozen=True, eq=False)
class File:
    """One file's part in a run."""

    name: str
    summary: Summary
    days: Counter[int]  # its rows on each
    main_days: frozenset[int]  # without those of its few late or early rows
    share: float  # of the rows of its main days

    @property
    def rows_a_day(self) -> float:
        return self.summary.rows / len(self.main_days)

    @property
    def busiest_merchant(self) -> float:
        """The largest share of its rows that one sampled merchant has."""
        merchants = self.summary.samples.get("merchant")
        return float(merchants.rows.max(initial=0) / self.summary.rows) if merchants else 0


@dataclass(frozen=True)
class Group:
    """Files that are alike. A slice is a group that holds one kind of row, such as one channel, category or hour."""

    files: list[File]
    is_slice: bool

    @cached_property
    def _usual(self) -> tuple[float, float]:
        """A typical file's rows a day, and the share of them at its busiest merchant."""
        rows, busiest = np.median([(file.rows_a_day, file.busiest_merchant) for file in self.files], axis=0)
        return rows, busiest

    def holds_wave(self, file: File) -> bool:
        """Whether a file is swollen, or largely from one merchant, unlike the others: a test of stolen cards, say."""
        rows, busiest = self._usual
        return bool(file.rows_a_day > _SURGE * rows or file.busiest_merchant > max(1 / 4, _SURGE * busiest))

    def is_habit(self, odd: Collection[File]) -> bool:
        """Whether on most days some of the files are odd and some are not, as in a slice that nothing else shows."""
        odd = set(odd)
        with_both = main_days(odd) & main_days(file for file in self.files if file not in odd)
        return len(with_both) >= max(FEWEST_DAYS, len(main_days(self.files)) / 2)


def main_days(files: Iterable[File]) -> set[int]:
    """The days that any of the files is for."""
    return {day for file in files for day in file.main_days}


def rows_by_day(files: Iterable[File]) -> Counter[int]:
    """The rows that the files have on each day."""
    rows = Counter[int]()
    for file in files:
        rows.update(file.days)
    return rows


class RunLayout:
    """A run's files and days.

    Attributes
    ----------
    days
        The days that are large enough to be judged, in order.
    usual_day
        The rows of a typical one.
    vocabularies
        The hashes of the values that the model knows, by role.
    """

    def __init__(self, summaries: Summaries, vocabularies: Mapping[str, Collection[str]]) -> None:
        self.summaries = summaries
        self.vocabularies = {role: frozenset(keys_of(list(values)).tolist()) for role, values in vocabularies.items()}
        days = summaries.days()
        sizes = np.sort([day.rows for day in days.values()])
        self.rows = int(sizes.sum())
        # The fullest days set the bar, since there may be any number of thin ones. One huge day must not set it.
        bar = sizes[min(int(np.searchsorted(np.cumsum(sizes), self.rows / 2)), max(len(sizes) - 2, 0))]
        bar = max(bar, sizes[-1] * _THIN) if len(days) < 4 * FEWEST_DAYS else bar
        self.days = {number: day for number, day in days.items() if day.rows >= bar * _THIN}
        self.usual_day = float(np.median([day.rows for day in self.days.values()]))
        self._day_rows = {number: day.rows if number in self.days else self.usual_day for number, day in days.items()}
        self.files = [self._file(name) for name in sorted(summaries.files)]

    def _file(self, name: str) -> File:
        days = self.summaries.file_days[name]
        fewest = max(days.values()) * _THIN
        main = frozenset(day for day, rows in days.items() if rows >= fewest)
        share = sum(days[day] for day in main) / sum(self._day_rows[day] for day in main)
        return File(name, self.summaries.files[name], days, main, share)

    def holders(self, days: Collection[int]) -> list[str]:
        """The files that hold a good part of any of these days."""
        return [
            file.name
            for file in self.files
            if any(day in days and rows >= self._day_rows[day] * _THIN for day, rows in file.days.items())
        ]

    def are_extra(self, files: Collection[File]) -> bool:
        """Whether the files came beside the usual ones, as a new portfolio's do, and not in the place of some."""
        days = main_days(files)
        before = [day for day in self.days if day < min(days, default=day)][-WEEK:]
        if len(before) < FEWEST_DAYS:
            return False
        extra = set(files)
        others = [file for file in self.files if file not in extra]
        file_counts, rows = Counter(day for file in others for day in file.main_days), rows_by_day(others)
        usual_files, fewest_rows = np.median([file_counts[day] for day in before]), min(rows[day] for day in before)
        return all(file_counts[day] >= usual_files and rows[day] >= _MOST_OF_A_DAY * fewest_rows for day in days)

    def are_steady(self, files: Collection[File]) -> bool:
        """Whether the files are a part of most days, since the run's first days or since they were added."""
        days = main_days(files)
        if len(days) < FEWEST_DAYS or any(file.share >= NEARLY_ALL for file in files):
            return False
        is_from_the_start = min(days) <= list(self.days)[:FEWEST_DAYS][-1] and len(days) >= len(self.days) / 2
        return is_from_the_start or self.are_extra(files)

    @cached_property
    def groups(self) -> list[Group]:
        """The files that are judged by themselves, grouped by what their names and their content say.

        A file that is all of several large days is left out: judging its days says better what is wrong.
        """
        alike = defaultdict(list)
        for file, folders, words in zip(self.files, self._folders(), self._words(), strict=True):
            is_archive = file.share >= NEARLY_ALL and len(file.main_days) > 2
            if not (is_archive and file.rows_a_day >= _ROWS_TO_STAND_ALONE):
                alike[folders, words, self._sole_values(file)].append(file)
        # What every file has, such as the one country of a whole table, makes no slice.
        marks = [{*folders, *words, *values} for folders, words, values in alike]
        common = set.intersection(*marks) if marks else set()
        return [
            Group(files, bool(own - common) and self._share_of_days(files) < NEARLY_ALL)
            for own, files in zip(marks, alike.values(), strict=True)
        ]

    @cached_property
    def sliced_days(self) -> set[int]:
        """The days of which only one slice was read. They are unlike other days, so only their files are judged."""
        slices = (group for group in self.groups if group.is_slice)
        return main_days(file for group in slices for file in group.files if file.share >= NEARLY_ALL)

    def _share_of_days(self, files: Sequence[File]) -> float:
        return sum(file.summary.rows for file in files) / sum(self._day_rows[day] for day in main_days(files))

    def _folders(self) -> list[frozenset[str]]:
        """Each file's `column=value` folders, without those that only number the deliveries."""
        folders = [
            [part for part in file.name.lower().split("/")[:-1] if "=" in part and not _CALENDAR_FOLDER.fullmatch(part)]
            for file in self.files
        ]
        days = defaultdict[str, set[int]](set)
        for file, parts in zip(self.files, folders, strict=True):
            for part in parts:
                days[part] |= file.main_days
        lasting = {part.split("=")[0] for part, held in days.items() if len(held) >= min(FEWEST_DAYS, len(self.days))}
        return [frozenset(part for part in parts if part.split("=")[0] in lasting) for parts in folders]

    def _words(self) -> list[frozenset[str]]:
        """The words in each file's path that recur and tell files apart, such as `refunds`."""
        words = []
        for file in self.files:
            *folders, name = file.name.lower().split("/")
            path = " ".join([*(part for part in folders if "=" not in part), name.split(".")[0]])
            words.append(set(re.findall("[a-z]{2,}", re.sub("[0-9a-f-]{16,}", " ", path))))
        telling = set()
        # The input and the history may lie in different places, which says nothing about their rows.
        for is_input in (True, False):
            side = [
                in_path
                for file, in_path in zip(self.files, words, strict=True)
                if (file.name in self.summaries.input_files) == is_input
            ]
            counts = Counter(word for in_path in side for word in in_path)
            telling |= {word for word, count in counts.items() if FEWEST_DAYS <= count < len(side)}
        return [frozenset(in_path & telling) for in_path in words]

    def _sole_values(self, file: File) -> frozenset[Hashable]:
        """The columns that have one value throughout a file, each with that value."""
        values: set[Hashable] = set()
        for role, sample in file.summary.samples.items():
            if len(sample.hashes) == 1 and sample.rows[0] == file.summary.rows and not role.startswith(COMPARED):
                # An unknown value in a large part of a day is a placeholder, not a new kind of row.
                is_unknown = role in self.vocabularies and sample.hashes[0] not in self.vocabularies[role]
                if not (is_unknown and file.share >= _MOST_OF_A_NEW_VALUE):
                    values.add((role, int(sample.hashes[0])))
        if (hours := file.summary.hours).max() >= NEARLY_ALL * file.summary.rows:
            values.add(("hour", int(hours.argmax())))
        return frozenset(values)
