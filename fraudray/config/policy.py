"""The policy file: ordered rules that turn a score into an action. docs/reference/policy.md describes it."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fraudray.config.specs.expressions import parse_tree
from fraudray.config.specs.loading import parse_yaml
from fraudray.config.specs.names import normalize_name
from fraudray.errors import FraudrayError, explain_invalid, suggestion

ACTIONS = ("approve", "review", "block", "ignore")
Name = Annotated[str, Field(min_length=1)]


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)


class Rule(_Keys):
    """A condition in SQL, and the action for the rows that meet it."""

    name: Name
    when: Name
    then: Name

    @field_validator("when", mode="before")
    @classmethod
    def _as_sql(cls, when: Any) -> Any:
        return str(when) if isinstance(when, bool) else when


class PolicyFile(_Keys):
    """The keys of a policy. The first rule that holds decides."""

    lists: dict[Name, Name] = {}  # the path of each
    rules: tuple[Rule, ...]
    otherwise: Name = "approve"
    alert_on: tuple[Name, ...] = ("review", "block")
    actions: tuple[Name, ...] = ()  # the team's own, beside ACTIONS

    @field_validator("alert_on", "actions", mode="before")
    @classmethod
    def _as_list(cls, actions: Any) -> Any:
        return [actions] if isinstance(actions, str) else actions

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = (*ACTIONS, *self.actions)
        used = [(f"rule '{rule.name}'", rule.then) for rule in self.rules]
        for where, action in [*used, ("otherwise", self.otherwise), *(("alert_on", name) for name in self.alert_on)]:
            if action not in known:
                raise ValueError(
                    f"{where} has the unknown action '{action}' ({suggestion(action, known)}). "
                    "List an action of your own under 'actions'"
                )
        for kind, names in (("rules", [rule.name for rule in self.rules]), ("lists", map(normalize_name, self.lists))):
            seen: set[str] = set()
            for name in names:
                if name in seen:
                    raise ValueError(f"two {kind} are called '{name}'")
                seen.add(name)
        for rule in self.rules:
            try:
                parse_tree(rule.when)
            except ValueError as error:
                raise ValueError(f"rule '{rule.name}' {error}") from None
        return self

    @property
    def decisions(self) -> list[tuple[str | None, str]]:
        """Each rule's name and action, and last those of `otherwise`, which has no name."""
        return [*((rule.name, rule.then) for rule in self.rules), (None, self.otherwise)]

    @classmethod
    def parse(cls, text: bytes, path: str) -> Self:
        try:
            return cls.model_validate(parse_yaml(text, f"Policy {path}", "otherwise: approve"))
        except ValidationError as error:
            raise FraudrayError(f"Policy {path}: {explain_invalid(error, cls.model_fields)}.") from None
