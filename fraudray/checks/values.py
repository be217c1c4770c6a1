"""Values that are wrong throughout a file or a day: empty, constant, of the wrong sign, or unknown to the model."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fraudray.checks.baseline import Baseline
from fraudray.checks.chance import ENOUGH_EVIDENCE, FEWEST_ROWS, evidence
from fraudray.checks.counting import key_roles, optional_roles
from fraudray.checks.faults import Fault
from fraudray.checks.layout import FEWEST_DAYS, NEARLY_ALL, File, Group, RunLayout, main_days
from fraudray.checks.summary import EMPTY, NEGATIVE, OUTSIDE_APPLIES, ZERO, Summary
from fraudray.columns import Col
from fraudray.config.specs.names import APPLIES

IS_EMPTY = "is empty in every row of"
_RARELY = 0.05
_MOST_REFUNDS = 0.3  # of all rows; a flipped sign leaves that many looking right
_TIMES_USUAL = 2.5  # how far a slice may swell from one day to the next
_SMALL_SLICE = 0.2  # of a day
_MOST_OF_A_DAY = 0.8
_FEWEST_NEW_VALUES = 5
_DECLINE_NAME = re.compile("declin|denied|refus|reject|fail", re.IGNORECASE)
_REFUND_NAME = re.compile("refund|revers|return|chargeback|credit.?note|cancel|void", re.IGNORECASE)


def _no_excuse(file: File, group: Group) -> bool:
    return False


@dataclass(frozen=True)
class Symptom:
    """Something that single rows may rightly have, but all the rows of a file or a day should not."""

    column: str
    problem: str
    share: Callable[[Summary], float]  # of the rows that have it
    trained: float | None  # that share in training, at most
    throughout: float = 1  # the share from which a file or a day shows it
    rare: float = _RARELY  # the usual share up to which no day can show it by chance
    may_mark_a_slice: bool = True  # even one that the model was not trained on
    excuse: Callable[[File, Group], bool] = _no_excuse
    may_be_steady: bool = False  # whether a file that has it every day is a kind of its own, whatever training had
    counts_bursts: bool = False  # as many rows, and not as a few


def symptoms(layout: RunLayout, baseline: Baseline) -> Iterator[Symptom]:
    """Everything to look for, given the model's columns."""
    spec = baseline.spec
    for place, (role, column) in enumerate(optional_roles(spec).items(), EMPTY):
        empty = partial(_counted, place)
        is_card, trained = role == Col.CARD, baseline.empty_share(role, column)
        yield Symptom(column, IS_EMPTY, empty, trained, may_mark_a_slice=not is_card, may_be_steady=is_card)
        if role in key_roles(spec):
            yield _constant_key(column, role, place, layout)
        if role in layout.vocabularies:
            trained = baseline.unseen_share(role)
            share = partial(_respelt, role, layout.vocabularies[role], trained)
            problem = f"is spelt otherwise than {'on most days' if baseline.is_training else 'in training'} in"
            yield Symptom(column, problem, share, trained, throughout=2 / 3, excuse=partial(_is_new_slice, role))
    if spec.amount:
        yield Symptom(spec.amount, "is zero in every row of", partial(_counted, ZERO), baseline.zero_share)
        yield _flipped_sign(spec.amount, layout, baseline)
    if spec.label_applies:
        outside = partial(_counted, OUTSIDE_APPLIES)
        # The other days say how often it holds. If it never does, it is enough that it did in training.
        trained = None if any(outside(day) < 1 for day in layout.days.values()) else 1 / 2
        problem = f"({spec.label_applies}) is false in every row of"
        yield Symptom(
            APPLIES,
            problem,
            outside,
            trained,
            rare=1 / 2,
            excuse=partial(_holds_no_purchases, layout),
            may_be_steady=True,
        )


def _counted(place: int, summary: Summary) -> float:
    return float(summary.counts[place] / summary.rows)


def _constant_key(column: str, role: str, empty_place: int, layout: RunLayout) -> Symptom:
    """One key in nearly all the rows that have any, as when a proxy puts its own address on them."""

    def commonest(summary: Summary) -> float:
        filled = summary.rows - summary.counts[empty_place]
        return float(summary.samples[role].rows.max() / filled) if filled >= FEWEST_ROWS else 0

    def is_own_kind(file: File, group: Group) -> bool:
        """Whether the file may be an attack from one address, or the files are partitioned by this key."""
        is_partition = group.is_slice and len(main_days(group.files)) >= FEWEST_DAYS
        day_rows = file.rows_a_day / file.share
        has_ordinary_rows = day_rows - file.rows_a_day * commonest(file.summary) >= _MOST_OF_A_DAY * layout.usual_day
        is_swollen = file.rows_a_day > _TIMES_USUAL * np.median([other.rows_a_day for other in layout.files])
        is_added = has_ordinary_rows and bool(is_swollen or layout.are_extra([file]))
        return is_partition or is_added or file.share <= _SMALL_SLICE

    problem = "has one and the same value throughout"
    return Symptom(
        column, problem, commonest, None, NEARLY_ALL, may_mark_a_slice=False, excuse=is_own_kind, counts_bursts=True
    )


def _holds_no_purchases(layout: RunLayout, file: File, group: Group) -> bool:
    name = _own_part(file.name)
    is_named = _REFUND_NAME.search(name) or _DECLINE_NAME.search(name)
    return bool(is_named) or file.share <= _SMALL_SLICE or layout.are_extra([file])


def _respelt(role: str, vocabulary: frozenset[int], trained: float | None, summary: Summary) -> float:
    """The share of the filled rows with an unknown value, or 0 where that looks like a few new values."""
    sample = summary.samples[role]
    if vocabulary.issuperset(sample.hashes.tolist()):
        return 0
    unknown = np.array([value not in vocabulary for value in sample.hashes.tolist()], bool)
    # A sample of a long tail can miss the few common values.
    if not sample.is_complete and (trained is None or trained > _RARELY / 5):
        return 0
    if unknown.all():
        # Other columns than the category may have one value at a time, such as a month or a version.
        return float(sample.rows.sum() >= FEWEST_ROWS and (len(unknown) > 1 or role == Col.CATEGORY))
    # Some values survive a respelling: `home` does, when `gas_transport` becomes `Gas Transport`.
    is_respelling = sample.is_complete and unknown.sum() >= max(_FEWEST_NEW_VALUES, len(unknown) / 2)
    return float(sample.rows[unknown].sum() / sample.rows.sum()) if is_respelling else 0


def _is_new_slice(role: str, file: File, group: Group) -> bool:
    return group.is_slice and len(file.summary.samples[role].hashes) == 1


def _flipped_sign(column: str, layout: RunLayout, baseline: Baseline) -> Symptom:
    """Amounts whose sign is the rarer one. In a ledger of debits, that is the plus sign."""

    def positive(summary: Summary) -> float:
        return 1 - _counted(NEGATIVE, summary) - _counted(ZERO, summary)

    negative, trained = partial(_counted, NEGATIVE), baseline.sign_shares
    if trained:
        is_ledger = trained[0] > trained[1]
    else:
        is_ledger = bool(np.mean([negative(day) > positive(day) for day in layout.days.values()]) > 2 / 3)
    problem = f"has its sign flipped, and is {'positive' if is_ledger else 'negative'}, in"
    share = positive if is_ledger else negative

    def holds_refunds(file: File, group: Group) -> bool:
        """Whether its name says so, or it is small and not just one more of many files of its size."""
        peers = (other for other in group.files if share(other.summary) <= _MOST_REFUNDS)
        return bool(_REFUND_NAME.search(_own_part(file.name))) or (
            file.share <= _SMALL_SLICE and not any(1 / 2 <= other.rows_a_day / file.rows_a_day <= 2 for other in peers)
        )

    usual = min(trained) if trained else None
    return Symptom(column, problem, share, usual, 1 - _MOST_REFUNDS, _MOST_REFUNDS, False, holds_refunds)


def _own_part(path: str) -> str:
    """The parts of a path that may describe the file, and not the whole table."""
    parts = path.split("/")
    return "/".join(part for place, part in enumerate(parts, -len(parts)) if place >= -2 or "=" in part)


@dataclass(frozen=True)
class ValueCheck:
    """The search for one symptom."""

    symptom: Symptom
    layout: RunLayout

    @cached_property
    def _day_shares(self) -> np.ndarray:
        return np.array([self.symptom.share(day) for day in self.layout.days.values()])

    @cached_property
    def _usual(self) -> float | None:
        """The share in healthy rows. A low quantile of the days, so that most of them may be broken."""
        shares = [] if self.symptom.trained is None else [self.symptom.trained]
        if len(self._day_shares) >= FEWEST_DAYS:
            shares.append(float(np.quantile(self._day_shares, 0.25)))
        return min(shares, default=None)

    def _shows(self, summary: Summary, usual: float) -> bool:
        """Whether the rows have the symptom throughout, and not by chance."""
        if (share := self.symptom.share(summary)) < self.symptom.throughout or share <= usual:
            return False
        rows = summary.rows if self.symptom.counts_bursts else summary.independent_rows
        return rows >= FEWEST_ROWS and evidence(share, max(usual, _RARELY), rows) >= ENOUGH_EVIDENCE

    def in_whole(self, summary: Summary, days: Collection[int]) -> str | None:
        """The problem of rows that stand for everything that happened on some days, if they have it."""
        if not self._shows(summary, 0) or self._usual is None or not self._shows(summary, self._usual):
            return None
        if summary.rows * (1 - self.symptom.share(summary)) >= len(days) * self.layout.usual_day / 2:
            return None  # the ordinary rows are there too
        if self._is_excused(days):
            return None
        is_rare = (self._usual if self.symptom.trained is None else self.symptom.trained) <= self.symptom.rare
        return self.symptom.problem if is_rare or self._is_unheard_of else None

    @cached_property
    def _is_unheard_of(self) -> bool:
        """Whether days come near the symptom only seldom, or in one stretch. It may be usual on Sundays."""
        days, near = len(self._day_shares), np.flatnonzero(self._day_shares > _MOST_OF_A_DAY)
        is_one_stretch = len(near) > 0 and near[-1] - near[0] == len(near) - 1 and len(near) < days
        return days >= 10 and bool(len(near) <= days / 10 or is_one_stretch)

    def _is_excused(self, days: Collection[int]) -> bool:
        """Whether all that was read of these days is a file that may have the symptom, such as one of refunds."""
        return any(
            file.share >= NEARLY_ALL and file.main_days.issuperset(days) and self.symptom.excuse(file, group)
            for group in self.layout.groups
            for file in group.files
        )

    def in_files(self, group: Group) -> Iterator[Fault]:
        """The files of a group that show the symptom, although their kind of row does not."""
        odd = [file for file in group.files if self._shows(file.summary, 0)]
        if not odd or (self.symptom.may_be_steady and self.layout.are_steady(odd)):
            return
        healthy = [file for file in group.files if self.symptom.share(file.summary) <= 1 / 2]
        is_habit = group.is_habit(odd)
        has_likes = group.is_slice and not is_habit and len(healthy) >= max(len(odd), 2)
        has_likes = has_likes and len(main_days(healthy)) >= 2
        like_share = np.average([self.symptom.share(file.summary) for file in group.files]) if has_likes else 0
        for file in odd:
            if self.symptom.excuse(file, group):
                continue
            if file.share >= NEARLY_ALL and not group.is_slice:
                is_broken = bool(self.in_whole(file.summary, file.main_days))
            elif has_likes:
                is_broken = self._shows(file.summary, float(like_share))
            elif group.is_slice and not healthy and self._is_established():
                is_broken = False
            elif is_habit:
                share = sum(other.summary.rows for other in odd) / self.layout.rows
                is_broken = self.symptom.trained is not None and share > _TIMES_USUAL * self.symptom.trained
            else:
                is_broken = self._is_too_large_for_a_slice(file)
            if is_broken:
                yield Fault.in_file(self.symptom.column, self.symptom.problem, file)

    def _is_established(self) -> bool:
        """Whether the run is long enough to show that a slice is new, or has always been as it is."""
        return self.symptom.may_mark_a_slice and len(self.layout.days) >= FEWEST_DAYS

    def _is_too_large_for_a_slice(self, file: File) -> bool:
        """A slice gathers rows that the day would have had anyway. A broken file adds to them."""
        if self._usual is None:
            return False
        expected = _TIMES_USUAL * self._usual * file.summary.rows / file.share
        return file.summary.rows * self.symptom.share(file.summary) > expected + 4 * math.sqrt(expected)
