"""Search spaces: for each parameter, a range or a list of values."""

import math
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fraudray.arguments import PathArg
from fraudray.errors import FraudrayError, explain_invalid
from fraudray.models.contract import Model
from fraudray.models.registry import configure, parameters_named, voters_of

_POINTS_A_RANGE = 3
_MOST_GRID_POINTS = 100_000


class Range(BaseModel):
    """The numbers from `low` to `high`, searched evenly or on a log scale."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: float
    high: float
    log: bool = False
    whole: bool = False  # set from the parameter's own type

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not exceed high, and must be above 0 with log")
        return self

    @property
    def points(self) -> list[Any]:
        """The values that a grid takes: the ends and the middle."""
        values = (np.geomspace if self.log else np.linspace)(self.low, self.high, _POINTS_A_RANGE).tolist()
        return list(dict.fromkeys(map(round, values) if self.whole else values))


Space = dict[str, Range | list[Any]]


def points_of(values: Range | list[Any]) -> list[Any]:
    return values.points if isinstance(values, Range) else values


def grid_size(space: Space) -> int:
    if (size := math.prod(len(points_of(values)) for values in space.values())) > _MOST_GRID_POINTS:
        raise FraudrayError(f"The grid has {size:,} points; the limit is {_MOST_GRID_POINTS:,}. Use --search random.")
    return size


def load_space(model: str, settings: Mapping[str, Any], given: Mapping[str, Any] | PathArg | None = None) -> Space:
    """The given space, or else the model's own less what `settings` fixes."""
    fixed = {name for key in settings for name in parameters_named(model, key)}
    if given is None:
        entries = {key: v for key, v in _own_space(model).items() if fixed.isdisjoint(parameters_named(model, key))}
    else:
        entries = dict(given) if isinstance(given, Mapping) else _read(Path(given))
    space: Space = {}
    for key, values in entries.items():
        if not fixed.isdisjoint(parameters_named(model, key)):
            raise FraudrayError(f"'{key}' is both in the space and fixed by --set. Keep one.")
        space[key] = _values(key, values, whole=int in map(type, parameters_named(model, key).values()))
    if not space:
        raise FraudrayError(f"There is nothing to search for {model}: its space is empty, or --set fixes all of it.")
    return space


def extremes(model: str, settings: Mapping[str, Any], space: Space) -> list[Model]:
    """Members with each parameter at each of its points in turn. Making them checks the space."""
    tried = [{}, *({key: point} for key, values in space.items() for point in points_of(values))]
    try:
        return [member for change in tried for member in configure(model, {**settings, **change})]
    except FraudrayError as error:
        raise FraudrayError(str(error).replace("--set value", "value in the space")) from None


def _own_space(model: str) -> dict[str, Any]:
    spaces = yaml.safe_load((files(__package__) / "spaces.yaml").read_text())
    entries: dict[str, Any] = {}
    for voter in (voters := voters_of(model)):
        [member] = configure(voter, {})
        for family in member.families:
            prefix = f"{voter}." if len(voters) > 1 else ""
            if family is not member:
                prefix += f"{family.name}."
            entries |= {prefix + key: values for key, values in spaces.get(family.name, family.search_space).items()}
    return entries


def _read(path: Path) -> dict[str, Any]:
    try:
        entries = yaml.safe_load(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise FraudrayError(f"Cannot read the space {path}: {' '.join(str(error).split())}") from None
    if not isinstance(entries, dict):
        raise FraudrayError(f"The space {path} must hold lines such as 'num_leaves: {{low: 7, high: 127}}'.")
    return {str(key): values for key, values in entries.items()}


def _values(key: str, values: Any, whole: bool) -> Range | list[Any]:
    if isinstance(values, Mapping):
        try:
            return Range.model_validate({**values, "whole": whole})
        except ValidationError as error:
            raise FraudrayError(f"In the space, '{key}': {explain_invalid(error, ('low', 'high', 'log'))}.") from None
    values = list(values) if isinstance(values, list | tuple) else [values]
    if not values or not all(isinstance(value, str | int | float) for value in values):
        raise FraudrayError(f"In the space, '{key}' needs a list of values, or {{low: ..., high: ...}}.")
    return list(dict.fromkeys(values))
