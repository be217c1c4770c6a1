"""A policy with its lists read, and the digest of both."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fraudray.arguments import PathArg
from fraudray.config.policy import PolicyFile
from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.expressions import references_in
from fraudray.data.reading.key_lists import read_list
from fraudray.data.reading.rows import spec_columns
from fraudray.data.reading.values.compared import ComparedColumn
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.features.catalogue import features_by_name
from fraudray.scoring.policy.conditions import list_tests, parse_rule, plain_column
from fraudray.scoring.policy.words import compared_by_rules

ACTION, RULE = "action", "rule"  # the columns that a policy adds to the scores


@dataclass(frozen=True)
class Policy:
    """A loaded policy, not yet bound to a run's columns."""

    place: Location
    file: PolicyFile
    lists: Mapping[tuple[str, str], np.ndarray] = field(repr=False)  # by name, and the column that is sought in it
    read_from: list[Location]
    columns: list[str]  # all that its rules name, among them those of lookups, and the keys of their features
    compared: list[ComparedColumn] = field(repr=False)  # those that its rules compare with words

    @classmethod
    def load(cls, path: PathArg, spec: Spec) -> "Policy":
        if not (place := Location.parse(path)).is_file():
            raise FraudrayError(f"--policy {place} is not a file.")
        file = PolicyFile.parse(place.read_bytes(), str(place))
        places = {
            name: Location.parse(given) if "://" in given or given[0] in "/~" else place.parent / given
            for name, given in file.lists.items()
        }
        for name, listed in places.items():
            if not listed.exists():
                raise FraudrayError(f"Policy {place}: the list '{name}' is not at {listed}.")
        trees = [parse_rule(rule.when, spec) for rule in file.rules]
        used = dict.fromkeys((name, plain_column(key)) for tree in trees for _, key, name in list_tests(tree, places))
        lists = {(name, column): read_list(places[name], spec, column) for name, column in used}
        named = [reference.column for tree in trees for _, reference in references_in(tree)]
        compared = compared_by_rules(trees, spec, [column for _, column in used])
        return cls(place, file, lists, [place, *places.values()], _columns_behind(named, spec), compared)

    @cached_property
    def digest(self) -> str:
        """A hash of the rules and the lists' keys. Paths, comments, formats and the keys' order do not count."""
        digest = hashlib.sha256(self.file.model_dump_json(exclude={"lists"}).encode())
        for keys in self.lists.values():
            digest.update(hashlib.sha256(keys.data).digest())
        return digest.hexdigest()[:16]

    def own_lookups(self, spec: Spec) -> list[str]:
        """The lookups that its rules read, and the model does not."""
        of_model = spec.lineage.lookups_behind(spec_columns(spec))
        return [name for name in spec.lineage.lookups_behind(self.columns) if name not in of_model]

    def checked(self, spec: Spec) -> list[str]:
        """The columns and lookups that are checked for its sake."""
        return [*(compared.column for compared in self.compared), *self.own_lookups(spec)]

    def reads(self, column: str, spec: Spec) -> bool:
        """Whether a rule depends on a column, in the files or derived."""
        behind = [*self.columns, *spec.lineage.derived_behind(self.columns), *spec.lineage.file_columns(self.columns)]
        return normalize_name(column) in map(normalize_name, behind)


def _columns_behind(names: list[str], spec: Spec) -> list[str]:
    """The names that are no feature of a key, and the columns of the entities whose features are named."""
    keys = {name.lower(): feature.key for name, feature in features_by_name(spec, 0).items() if feature.key}
    named_keys = {keys.get(name.lower()) for name in names}
    entities = [column for name, column in spec.entities.items() if name in named_keys]
    return [name for name in names if name.lower() not in keys] + entities
