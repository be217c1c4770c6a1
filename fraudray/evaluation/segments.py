"""The columns of `--by`. Their values name the report's groups, so they must not tell people or payments apart."""

from collections.abc import Sequence

import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.infer_spec.kinds import USER_AGENT, kind_of
from fraudray.data.infer_spec.privacy import identifies_people
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.errors import FraudrayError

_PUBLIC_KINDS = (None, "merchant", "terminal", USER_AGENT)


def _shown_columns(spec: Spec) -> set[str]:
    """The columns that the spec itself lets a report show: its merchant and its features."""
    merchants = [key for key in (spec.merchant, spec.entities.get("merchant")) if key]
    shown = [*merchants, *spec.lineage.file_columns(merchants), spec.category, spec.time, spec.amount]
    return set(map(normalize_name, filter(None, [*shown, *spec.categorical, *spec.numeric])))


def refuse_keys(by: Sequence[str], spec: Spec) -> None:
    """Refuse to group by the spec's id, or by one of its keys or a part of one."""
    keys = [key for key in (spec.card, *spec.entities.values()) if key]
    private = set(map(normalize_name, keys + spec.lineage.file_columns(keys))) - _shown_columns(spec)
    for name in by:
        if normalize_name(name) in private | set(map(normalize_name, filter(None, [spec.id, spec.card]))):
            raise FraudrayError(f"Cannot group --by '{name}', which tells cards, entities or transactions apart.")


def group_names(texts: pa.Array, column: str, spec: Spec) -> pa.Array:
    """A column's values without card numbers. Keys, names and addresses that the spec does not know are refused."""
    name = normalize_name(column)
    if name not in map(normalize_name, spec.unmasked):
        texts = mask_long_numbers(texts, are_merchants=name == normalize_name(spec.merchant or ""))
    values = Column(column, texts.unique())
    if name not in _shown_columns(spec) and (kind_of(values) not in _PUBLIC_KINDS or identifies_people(values)):
        raise FraudrayError(
            f"Cannot group --by '{column}', which holds keys, names or addresses that the report would show. "
            "Group by a coarser column, such as a country or an e-mail domain."
        )
    return texts
