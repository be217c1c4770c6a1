"""Specs from YAML: the built-in ones and users' own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fraudray.config.specs.spec import Spec
from fraudray.errors import FraudrayError, explain_invalid


@cache
def built_in_specs() -> dict[str, Spec]:
    """The specs of the public data sets, by name."""
    return {path.stem: _read(path) for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_spec(spec: Spec | str | PathLike[str]) -> Spec:
    """A spec from a built-in name or a YAML file."""
    if isinstance(spec, Spec):
        return spec
    if spec in built_in_specs():
        return built_in_specs()[str(spec)]
    if not Path(spec).is_file():
        raise FraudrayError(f"Spec '{spec}' is neither a file nor one of {', '.join(built_in_specs())}.")
    return _read(Path(spec))


def place_in(spec: Spec | str | PathLike[str], keys: Sequence[str | int]) -> str:
    """Where a spec has some nested keys, for a message: its file and line, or else its name."""
    if isinstance(spec, Spec) or not Path(spec).is_file():
        return f"'{load_spec(spec).name}'"
    line = _line_of(keys, yaml.compose(Path(spec).read_bytes(), yaml.SafeLoader))
    return f"{spec}, line {line}" if line else str(spec)


def parse_yaml(text: bytes, what: str, example: str) -> dict[str, Any]:
    """The keys of a YAML file that have a value. `what` names the file, and `example` is one of its lines."""
    try:
        keys = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise FraudrayError(f"{what} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValueError as error:
        raise FraudrayError(
            f"{what} has a value that YAML takes for a date or number ({error}). Put it in quotes."
        ) from None
    if not isinstance(keys, dict):
        raise FraudrayError(f"{what} must hold 'key: value' lines, such as '{example}'.")
    # YAML would silently keep the last.
    document: Any = yaml.compose(text, yaml.SafeLoader)
    for mapping in _mappings(document):
        written = Counter(key.value for key, _ in mapping.value)
        if repeated := [key for key, count in written.items() if count > 1]:
            raise FraudrayError(f"{what} has the key '{repeated[0]}' more than once. Keep one.")
    return {key: value for key, value in keys.items() if value is not None}


def _read(path: Path) -> Spec:
    filled = parse_yaml(path.read_bytes(), f"Spec {path}", "label: is_fraud")
    try:
        return Spec.model_validate({"name": path.stem, **filled}, context={"folder": path.parent})
    except ValidationError as error:
        finding = error.errors()[0]
        place = place_in(path, getattr(finding.get("ctx", {}).get("error"), "path", finding["loc"]))
        raise FraudrayError(f"Spec {place}: {explain_invalid(error, Spec.model_fields)}.") from None


def _mappings(node: yaml.Node, depth: int = 3) -> Iterator[yaml.MappingNode]:
    """A mapping and those inside it, as deep as a spec goes."""
    if depth and isinstance(node, yaml.MappingNode):
        yield node
        for _, value in node.value:
            yield from _mappings(value, depth - 1)


def _line_of(path: Sequence[str | int], node: yaml.Node | None) -> int | None:
    """The line of the last of these nested keys that the file has."""
    for key, value in node.value if path and isinstance(node, yaml.MappingNode) else ():
        if key.value == path[0]:
            return _line_of(path[1:], value) or int(key.start_mark.line) + 1
    return None
