"""The model families by name: fraudray's own, and those that installed packages add through an entry point."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract

from fraudray.errors import FraudrayError
from fraudray.models.cascade import Screen
from fraudray.models.contract import Model
from fraudray.models.imported import Imported

GROUP = "fraudray.models"


class Families(Mapping[str, type[Model]]):
    """It lists the families that can be trained, and also finds `imported`, which can only be loaded.

    Only an installed package's own metadata says what is imported, and only when its family is asked for.
    A package cannot take the name of one of fraudray's families.
    """

    def __init__(self, kinds: Iterable[type[Model]]) -> None:
        self.built_in = {kind.name: kind for kind in kinds}

    @cached_property
    def _installed(self) -> dict[str, list[EntryPoint]]:
        by_name: dict[str, list[EntryPoint]] = {}
        for point in entry_points(group=GROUP):
            if point.name not in (*self.built_in, Imported.name, Screen.name):
                by_name.setdefault(point.name, []).append(point)
        return by_name

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *sorted(self._installed)])

    def __len__(self) -> int:
        return len(self.built_in) + len(self._installed)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name == Imported.name or name in self._installed

    def __getitem__(self, name: str) -> type[Model]:
        if name not in self:  # on a node, since the driver has checked the name
            raise FraudrayError(f"No package here adds the model family '{name}'. Install it on every node.")
        if name == Imported.name:
            return Imported
        return self.built_in.get(name) or _loaded(*self._installed[name])


def _loaded(point: EntryPoint, *rivals: EntryPoint) -> type[Model]:
    packages = " and ".join(entry.dist.name if entry.dist else entry.module for entry in (point, *rivals))
    cannot = f"Cannot use the model family '{point.name}' of {packages}"
    if rivals:
        raise FraudrayError(f"{cannot}: more than one package adds it. Uninstall all but one.")
    if not re.fullmatch(r"[a-z0-9-]+", point.name):
        raise FraudrayError(f"{cannot}: name its entry point in lower-case letters, digits and '-'.")
    try:
        kind = point.load()
    except Exception as error:
        raise FraudrayError(f"{cannot}: importing it failed ({error!r}). Fix or reinstall the package.") from None
    is_model = isinstance(kind, type) and issubclass(kind, Model) and not isabstract(kind)
    if not is_model or getattr(kind, "name", None) != point.name:
        raise FraudrayError(f"{cannot}: {point.value} must be a whole subclass of Family whose name is '{point.name}'.")
    return kind
