"""Cases as the report shows them: each with its transactions and its card's past, and those of a group together.

A key is shown as a number that means something only within one report.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import ENTITY, KEPT, fields
from fraudray.features.feature import in_words, spelt
from fraudray.reporting.charts import Axis, Chart, Series

_TOP_CASES, _MOST_CASES = 25, 60
_MOST_LINES, _MOST_CATEGORIES, _MOST_KEYS = 30, 6, 4
_CASES_DRAWN, _VALUES_DRAWN = 12, 4


@dataclass(frozen=True)
class Cell:
    text: str
    is_new: bool = False  # to the card


@dataclass(frozen=True)
class CaseView:
    line: dict[str, Any]  # of `_cases.csv`
    reasons: list[str]
    header: list[str]
    transactions: list[list[Cell]]
    usual: list[str]
    timeline: Chart | None


@dataclass(frozen=True)
class GroupView:
    """The shown cases of one group, or a case that stands alone."""

    cases: list[CaseView]
    number: int | None = None
    size: int = 1
    ties: dict[str, list[int]] = field(default_factory=dict)  # the ranks of the cases that used each shared value

    @property
    def ranks(self) -> list[int]:
        """The cases in its picture."""
        return sorted({rank for ranks in self.ties.values() for rank in ranks})


def cases_to_show(cases: pd.DataFrame) -> pd.DataFrame:
    """The top cases, and as many as fit of the others in their groups."""
    is_top = np.arange(len(cases)) < _TOP_CASES
    is_tied = cases["group"].isin(cases["group"][is_top].dropna()) if "group" in cases else False
    return cases[is_top | is_tied][:_MOST_CASES]


class CaseViews:
    """Builds the views from the cases' `listed` rows, all of their `cards`' rows, and the `ties` between them."""

    def __init__(self, spec: Spec, listed: pd.DataFrame, cards: pd.DataFrame, ties: pd.DataFrame | None) -> None:
        self._spec, self._listed, self._cards, self._ties = spec, listed, cards, ties
        self._numbers: defaultdict[str, dict[int, int]] = defaultdict(dict)
        columns = {own.role: own.column for own in fields(spec) if own.role in cards}
        kept = {role: role.removeprefix(KEPT) for role in cards if role.startswith(KEPT)}
        keys = (
            {Col.MERCHANT: "merchant"} if Col.MERCHANT in cards and spec.merchant not in spec.entities.values() else {}
        )
        keys |= {ENTITY + name: in_words(name) for name in sorted(spec.entities, key=self._is_not_merchant)}
        categories = [role for role in columns if role not in (*keys, Col.TIME, Col.AMOUNT, Col.MERCHANT)]
        self._keys = {role: keys[role] for role in list(keys)[:_MOST_KEYS] if columns[role] not in kept.values()}
        self._categories = {role: in_words(columns[role]) for role in categories[:_MOST_CATEGORIES]}
        self._kept = {role: name for role, name in kept.items() if in_words(name) not in self._categories.values()}

    def _is_not_merchant(self, entity: str) -> bool:
        return self._spec.entities[entity] != self._spec.merchant

    def groups(self, lines: dict[int, dict[str, Any]]) -> list[GroupView]:
        """The views of these cases, given their lines. A group stands where its best case would."""
        together: defaultdict[int, list[int]] = defaultdict(list)
        for case, line in lines.items():
            together[line.get("group") or -line["rank"]].append(case)
        views = []
        for number, cases in together.items():
            own = [self._case(case, lines[case]) for case in cases]
            views.append(self._group(number, own) if number > 0 else GroupView(own))
        return views

    def _group(self, number: int, cases: list[CaseView]) -> GroupView:
        assert self._ties is not None
        ties = self._ties[self._ties["group"] == number].sort_values(["rank", Col.ADDRESS, "entity"])
        drawn = ties[ties["rank"].isin(ties["rank"].unique()[:_CASES_DRAWN])]
        uses = drawn.groupby(["entity", "key"], sort=False)["rank"].agg(list)
        commonest = sorted(uses.items(), key=lambda use: -len(use[1]))[:_VALUES_DRAWN]
        named = {f"{in_words(name)} {self._alias(ENTITY + name, key)}": ranks for (name, key), ranks in commonest}
        return GroupView(cases, number, ties["rank"].nunique(), named)

    def _alias(self, role: str, key: int) -> str:
        return f"#{self._numbers[role].setdefault(int(key), len(self._numbers[role]) + 1)}"

    def _case(self, case: int, line: dict[str, Any]) -> CaseView:
        spec, card = self._spec, self._cards[self._cards[Col.CASE] == case]
        listed = self._listed[self._listed[Col.CASE] == case]
        decided = [name for name in ("action", "rule") if name in listed]
        own = listed[[Col.ADDRESS, Col.ID, "score", *decided]].merge(card)
        past, timeline = card[:0], None
        if spec.uses_history:
            first, last = own[Col.TIME].min(), own[Col.TIME].max()
            card = card[card[Col.TIME].between(first - spec.lookback_span, last)]
            past, timeline = card[card[Col.TIME] < first], self._timeline(card, own, last)
        own = own[:_MOST_LINES].sort_values([Col.TIME, Col.ADDRESS] if spec.time else Col.ADDRESS)
        columns = {"transaction": [Cell(str(name)) for name in own[Col.ID]]}
        if spec.time:
            columns["time"] = [Cell(clock.show(time, spec.timezone)) for time in own[Col.TIME]]
        if spec.amount:
            columns["amount"] = [Cell(f"{amount:,.2f}") for amount in own[Col.AMOUNT]]
        columns["score"] = [Cell(f"{score:.4f}") for score in own["score"]]
        columns |= {name: [Cell(text or "") for text in own[name]] for name in decided}
        titles = self._kept | self._keys | self._categories
        cells = [*columns.values(), *(self._cells(role, own, past) for role in titles)]
        transactions = list(map(list, zip(*cells, strict=True)))
        usual = self._usual(past) if spec.uses_history else []
        return CaseView(line, line["reasons"].split("; "), [*columns, *titles.values()], transactions, usual, timeline)

    def _cells(self, role: str, own: pd.DataFrame, past: pd.DataFrame) -> list[Cell]:
        known = set() if role in self._kept else set(past[role].dropna())
        return [
            Cell("")
            if value is None
            else Cell(self._alias(role, value) if role in self._keys else value, bool(known) and value not in known)
            for value in own[role]
        ]

    def _usual(self, past: pd.DataFrame) -> list[str]:
        """What the card did before the case's first transaction."""
        period = f"in the {spelt(self._spec.lookback)} before"
        if past.empty:
            return [f"No transaction {period}"]
        facts = [f"{len(past):,} transaction{'s' * (len(past) > 1)} {period}"]
        if self._spec.amount:
            facts.append(f"amount: median {past[Col.AMOUNT].median():,.2f}, largest {past[Col.AMOUNT].max():,.2f}")
        for role, title in self._categories.items():
            shares = (past[role].value_counts() / len(past)).sort_index().sort_values(ascending=False, kind="stable")
            commonest = ", ".join(f"{value} ({share:.0%})" for value, share in shares[:2].items())
            facts += [f"{title}: {commonest}"] if commonest else []
        counts = ", ".join(f"{past[role].nunique():,} {title}" for role, title in self._keys.items())
        return facts + [f"distinct keys: {counts}"] * bool(counts)

    def _timeline(self, card: pd.DataFrame, own: pd.DataFrame, last: int) -> Chart:
        is_own = card[Col.ADDRESS].isin(own[Col.ADDRESS]).to_numpy()
        span = max(last - card[Col.TIME].min(), self._spec.lookback_span)
        unit, name = (clock.DAY, "Days") if span > 2 * clock.DAY else (clock.HOUR, "Hours")
        ago = (card[Col.TIME].to_numpy() - last) / unit
        sizes = card[Col.AMOUNT].abs().to_numpy() if self._spec.amount else np.ones(len(card))
        across, up = Axis.around(f"{name} before the case's last transaction", [-span / unit, 0]), [0, sizes.max()]
        parts = {"Its other transactions": ~is_own, "This case": is_own}
        series = [Series(title, ago[chosen], sizes[chosen], "stems") for title, chosen in parts.items()]
        return Chart(
            "The card's history", across, Axis.around("Amount" if self._spec.amount else "", up), series, height=90
        )
