"""How rare each value of a row's own columns was among the training rows: -log of its share.

A model stores no value, but only 16-bit fingerprints of the common ones, each of which fits countless values.
"""

import base64
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.features.inputs import categorical_roles

UNIT = 256  # rarities are integers, in this many parts of one, so that their sums are exact
_FINGERPRINTS = 2**16
_MOST_COLUMNS, _MOST_LISTED, _FEWEST_ROWS_LISTED = 256, 1000, 5
_STORED = np.dtype("<u2")


def compared_roles(spec: Spec) -> tuple[str, ...]:
    """The own columns in which a row is compared with a fraud."""
    numbers = (f"input.{column}" for column in spec.numeric)
    return (*([Col.AMOUNT] if spec.amount else []), *categorical_roles(spec), *numbers)[:_MOST_COLUMNS]


def as_bits(values: np.ndarray) -> np.ndarray:
    """Numbers or hashed categories as 32 bits, which are the same for equal values, and for missing ones."""
    if values.dtype.kind != "f":
        return values.astype(np.uint32)
    return np.where(values == values, values + np.float32(0), np.float32(np.nan)).view(np.uint32)


def fingerprints(bits: np.ndarray) -> np.ndarray:
    """16 well-mixed bits of each value's 32."""
    mixed = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    return ((mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35) >> 16).astype(np.uint16)


class ColumnRarities(BaseModel):
    """The rarities of one column's values."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    role: str
    listed: str  # base64 of the commonest fingerprints, and then of their rarities
    others: int  # the mean rarity of the rest

    @classmethod
    def fit(cls, role: str, sample: np.ndarray) -> "ColumnRarities":
        """One column's rarities, from the fingerprints of some training rows."""
        seen, counts = np.unique(sample, return_counts=True)
        rarities, order = np.log(len(sample) / counts) * UNIT, np.argsort(-counts, kind="stable")
        listed, rest = np.split(order, [min(int(np.sum(counts >= _FEWEST_ROWS_LISTED)), _MOST_LISTED)])
        others = np.average(rarities[rest], weights=counts[rest]) if len(rest) else np.log(len(sample) or 1) * UNIT
        packed = np.concatenate([seen[listed], np.rint(rarities[listed])]).astype(_STORED).tobytes()
        return cls(role=role, listed=base64.b64encode(packed).decode(), others=round(float(others)))

    def by_fingerprint(self) -> np.ndarray:
        listed, rarities = np.frombuffer(base64.b64decode(self.listed), _STORED).reshape(2, -1)
        table = np.full(_FINGERPRINTS, self.others, np.uint16)
        table[listed] = rarities
        return table


Rarities = tuple[ColumnRarities, ...]


def fit_rarities(roles: Sequence[str], sample: np.ndarray) -> Rarities:
    """Each column's rarities, from the fingerprints of some training rows, as columns by rows."""
    return tuple(map(ColumnRarities.fit, roles, sample))
