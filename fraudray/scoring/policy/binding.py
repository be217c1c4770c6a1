"""Binding a policy to a run's files: what each name means, and whether each rule makes sense on a few rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import cast
from uuid import uuid4

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.policy import Rule
from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.expressions import Node, Reference, references_in, sql_of
from fraudray.data.lookups.checksums import VersionChecksums
from fraudray.data.lookups.index import VALUE, JoinedVersions, LookupIndex
from fraudray.data.lookups.tables import LookupTable, LookupTables
from fraudray.data.reading.batch import ColumnError, RawBatch
from fraudray.data.reading.key_lists import hashed_keys
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.rule_inputs import (
    RULE_INPUT,
    ColumnInput,
    DerivedInput,
    ListInput,
    RuleInput,
    RuleInputs,
    with_derived,
)
from fraudray.data.reading.source import Source
from fraudray.data.reading.values.deriving import bind, evaluate, nested_type
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.errors import FraudrayError
from fraudray.features.catalogue import features_by_name
from fraudray.features.feature_set import FeatureSet
from fraudray.scoring.policy.conditions import KeyParts, list_tests, parse_rule
from fraudray.scoring.policy.loading import Policy
from fraudray.scoring.policy.rules import SCORE, THRESHOLD, Operand, Rules

_ROWS_TRIED = 512


@dataclass(frozen=True)
class BoundPolicy:
    """A policy in its two parts: for the reading tasks, which alone get the lists, and for the scoring tasks."""

    inputs: RuleInputs
    rules: Rules


def bind_policy(policy: Policy, features: FeatureSet, sources: Sequence[Source], lookups: LookupTables) -> BoundPolicy:
    """Refuse an unknown name or a wrong type. `sources` are the files to score, which have rows."""
    binder = _Binder(policy, features, sources[-1])
    trees = [parse_rule(rule.when, features.spec) for rule in policy.file.rules]
    for rule, tree in zip(policy.file.rules, trees, strict=True):
        with _blaming(policy, rule):
            binder.prepare(tree)
    binder.open_sample(lookups)
    branches = ""
    for number, (rule, tree) in enumerate(zip(policy.file.rules, trees, strict=True)):
        with _blaming(policy, rule):
            # TRY makes a condition null for a row on which it fails, and the next rule then decides.
            branches += f" WHEN TRY({binder.condition(tree)}) THEN {number}"
    inputs = binder.rule_inputs()
    for source in sources:
        source.require(
            inputs.added_to(features.spec).lineage.file_columns(inputs.columns), f"The policy {policy.place} needs it."
        )
    query = f"SELECT struct_pack(value := CASE WHEN false THEN 0{branches} END) AS result FROM operands"
    names, actions = zip(*policy.file.decisions, strict=True)
    rules = Rules(query, binder.operands, names, actions, policy.file.alert_on, features.spec.timezone)
    return BoundPolicy(inputs, rules)


@contextmanager
def _blaming(policy: Policy, rule: Rule) -> Iterator[None]:
    try:
        yield
    except (FraudrayError, ColumnError) as error:
        raise FraudrayError(f"Policy {policy.place}: rule '{rule.name}' {str(error).rstrip('.')}.") from None


class _FirstVersions(LookupIndex):
    """Stands in for an index that is not built yet. The rows that are tried get the table's first ones."""

    @classmethod
    def of(cls, table: LookupTable) -> LookupIndex:
        return cls(table, (), uuid4().hex, cast(VersionChecksums, None), ())

    def join(self, key: Sequence[pa.Array], times: np.ndarray | None, spec: Spec) -> JoinedVersions:
        size, types = len(key[0]), self.table.types
        columns = {VALUE + name: next(iter(self.whole(name).batches()), pa.nulls(0, types[name])) for name in types}
        positions = np.arange(min(size, *map(len, columns.values())))
        order = pa.array(np.arange(size), mask=np.arange(size) >= len(positions))
        return JoinedVersions([pa.record_batch(columns)], [positions], order, np.ones(size, bool))


class _Binder:
    """Gathers the operands of all rules, so that each is read once."""

    def __init__(self, policy: Policy, features: FeatureSet, source: Source) -> None:
        self.operands: list[Operand] = []
        self._policy, self._spec, self._source = policy, features.spec, source
        self._features = features_by_name(features.spec, features.steps, features.rarities)
        self._parts = KeyParts(self._spec, policy.file.lists, lambda name: not self._computed(name))
        self._columns: list[str] = []
        self._samples: dict[RuleInput, tuple[str, pa.Array]] = {}  # the name that each is kept under, and its values

    def prepare(self, tree: Node) -> None:
        """Refuse a name that means nothing, and take out the parts that read a key."""
        tests = list_tests(tree, self._policy.file.lists)
        lists = [node for test, key, _ in tests for node, _ in references_in(test) if not _holds(key, node)]
        for node, reference in references_in(tree):
            if not (any(node is listed for listed in lists) or self._computed(reference.name)):
                self._require_column(reference)
                self._columns.append(reference.column)
        self._parts.take_from(tree)

    def open_sample(self, lookups: LookupTables) -> None:
        stand_ins = {name: _FirstVersions.of(table) for name, table in lookups.items()}
        self._file = FileColumns(self._source, with_derived(self._spec, self._parts.derive), self._columns, stand_ins)
        batches = self._file.read(range(len(self._source.group_rows)), (), ()) if self._columns else iter(())
        raw = next(batches, None)
        size = min(raw.size, _ROWS_TRIED) if raw else 0
        self._raw = RawBatch({name: values[:size] for name, values in raw.columns.items()} if raw else {}, 0, size)
        self._size = size if self._columns else 1

    def condition(self, tree: Node) -> str:
        """A prepared condition's SQL, which calls each operand by its place among those of all rules."""
        mentions = list(references_in(tree))
        for place, (node, _) in enumerate(mentions):
            node["column_names"] = [f"c{place}"]
        references = [reference for _, reference in mentions]
        preferred = tuple(map(self._preferred_type, references))
        if any(kind == "DOUBLE" and self._is_column(ref) for kind, ref in zip(preferred, references, strict=True)):
            preferred = tuple("DOUBLE" if kind == "FLOAT" else kind for kind in preferred)
        try:
            kinds, query = bind(sql_of(tree), preferred, self._spec.timezone)
        except ColumnError as error:
            raise FraudrayError(f"has a wrong type ({str(error).partition('(')[2]}") from None
        operands, samples = [], []
        for reference, kind, usual in zip(references, kinds, preferred, strict=True):
            if kind != usual and not self._is_column(reference):
                raise FraudrayError(f"has a wrong type: it uses a number or a condition as {kind}")
            operand, sample = self._operand(reference, kind)
            operands.append(operand)
            samples.append(sample)
        self._try_out(query, samples)
        self.operands = list(dict.fromkeys([*self.operands, *operands]))
        for (node, _), operand in zip(mentions, operands, strict=True):
            node["column_names"] = [f"c{self.operands.index(operand)}"]
        return sql_of(tree)

    def rule_inputs(self) -> RuleInputs:
        inputs = {name: needed for needed, (name, _) in self._samples.items()}
        types = {name: values.type for name, values in self._samples.values()}
        compared = [own for own in self._policy.compared if own.within or not self._computed(own.column)]
        return RuleInputs(inputs, types, self._parts.derive, compared)

    def _computed(self, name: str) -> str | None:
        """The score, threshold or feature that a name means. A file's column comes before a feature of that name."""
        if name.lower() == SCORE:
            return SCORE
        if self._spec.amount and normalize_name(name) == normalize_name(self._spec.amount):
            return Col.AMOUNT  # in the reporting currency
        if self._has_column(name) and not self._spec.lineage.looked_up(name):  # an entity may have a lookup's name
            return None
        known = {own.lower(): own for own, feature in self._features.items() if not feature.vocabulary}
        return (known | {THRESHOLD: THRESHOLD}).get(name.lower())

    def _has_column(self, name: str) -> bool:
        lineage = self._spec.lineage
        return bool(lineage.derived(name) or lineage.looked_up(name) or self._source.find([name]))

    def _is_column(self, reference: Reference) -> bool:
        return not (self._key_part(reference) or self._computed(reference.name))

    def _require_column(self, reference: Reference) -> None:
        if self._has_column(reference.column):
            return
        known = [SCORE, THRESHOLD, *self._source.header, *self._spec.derive, *self._policy.file.lists]
        known += [name for name, feature in self._features.items() if not feature.vocabulary]
        hint = "".join(f" (did you mean '{name}'?)" for name in get_close_matches(reference.name, known, n=1))
        raise FraudrayError(f"uses '{reference.name}', which is no feature, list or column of {self._source}{hint}")

    def _key_part(self, reference: Reference) -> RuleInput | None:
        if reference.column in self._parts.tests:
            column, written, name = self._parts.tests[reference.column]
            return ListInput(column, name, partial(hashed_keys, self._spec, column), self._policy.lists[name, written])
        return DerivedInput(reference.column) if reference.column in self._parts.derive else None

    def _preferred_type(self, reference: Reference) -> str:
        if part := self._key_part(reference):
            return nested_type(self._sample(part)[1], self._spec.timezone)
        if name := self._computed(reference.name):
            return "DOUBLE" if name in (SCORE, THRESHOLD) else "FLOAT"
        return self._file.type_of(self._raw, reference)

    def _operand(self, reference: Reference, kind: str) -> tuple[Operand, pa.Array]:
        """An operand, with its values in the rows that are tried."""
        if not self._key_part(reference) and (name := self._computed(reference.name)):
            return Operand(name, kind), pa.array(np.ones(self._size, np.float32 if kind == "FLOAT" else np.float64))
        same = replace(reference, column=self._spelt(reference.column))
        name, values = self._sample(self._key_part(reference) or ColumnInput(same, kind))
        return Operand(KEPT + name, kind), values

    def _spelt(self, column: str) -> str:
        return next(name for name in (*self._columns, column) if normalize_name(name) == normalize_name(column))

    def _sample(self, needed: RuleInput) -> tuple[str, pa.Array]:
        if needed not in self._samples:
            values, unreadable = needed.read(self._file, self._raw)
            if unreadable is not None and unreadable.sum() > 1 and values.null_count == len(values):
                what = f"'{needed.column}' as {needed.kind}" if isinstance(needed, ColumnInput) else "a key so"
                raise FraudrayError(f"has a wrong type: no row of {self._source} can be read with {what}")
            self._samples[needed] = f"{RULE_INPUT}{len(self._samples)}", values
        return self._samples[needed]

    def _try_out(self, query: str, samples: Sequence[pa.Array]) -> None:
        results, failed = evaluate(query, samples, self._size, self._spec.timezone)
        if not pa.types.is_boolean(results.type):
            raise FraudrayError(f"is not a condition: it gives {results.type}, not true or false")
        if failed.any() and results.null_count == len(results):
            raise FraudrayError("has a wrong type: it fails on every row that was tried, as when text meets a number")


def _holds(root: Node, node: Node) -> bool:
    return any(node is own for own, _ in references_in(root))
