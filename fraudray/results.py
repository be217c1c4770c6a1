"""What the verbs' results have in common."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """A verb's result. It can be given wherever its folder's path can, as in `model=trained`."""

    _in_repr: ClassVar[tuple[str, ...]] = ()
    _keeps_tables: ClassVar[bool] = False  # whether it needs the tables that its verb was given

    def __repr__(self) -> str:
        values = {name: self._shown(name) for name in self._in_repr}
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}" for name, value in values.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _shown(self, name: str) -> Any:
        return getattr(self, name)

    def __fspath__(self) -> str:
        return str(self._noted("uri") or vars(self)["out"])  # `out` lacks the URI's keys and endpoint

    def __getstate__(self) -> dict[str, Any]:
        """A pickle gets neither the caller's tables, which hold card numbers, nor a URI's keys."""
        return {name: value for name, value in vars(self).items() if name != "_facts"}

    def _note(self, **facts: Any) -> None:
        """Keep facts outside the dataclass's fields, so that they are neither compared nor exported."""
        vars(self).setdefault("_facts", {}).update(facts)

    def _noted(self, name: str) -> Any:
        return vars(self).get("_facts", {}).get(name)


def one_row(values: Mapping[str, Any]) -> "pd.DataFrame":
    """The numbers and texts among some values, as a table of one row."""
    import pandas as pd

    return pd.DataFrame([{name: value for name, value in values.items() if not isinstance(value, dict | list)}])
