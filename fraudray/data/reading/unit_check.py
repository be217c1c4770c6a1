"""Refusing to train on minor units that the spec takes for whole ones."""

import math
from collections.abc import Sequence
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.formats.base import Source
from fraudray.data.reading.rows import read_rows, spec_columns
from fraudray.data.reading.values.minor_units import decimals_of
from fraudray.errors import FraudrayError

_FILES_SAMPLED = 16
_FEWEST_ROWS = 20
_TOLERANCE = 0.3  # of the orders of magnitude by which minor units would set two currencies apart


def refuse_minor_units(sources: Sequence[Source], spec: Spec) -> None:
    """Refuse amounts that differ between two currencies, once converted, as the currencies' minor units do."""
    if spec.minor_units is not None or not spec.currency_column or len(set(map(decimals_of, spec.rates))) < 2:
        return
    if spec.lineage.lookups_behind(spec_columns(spec, [Col.AMOUNT])):  # no table has been read yet
        return
    medians = _median_amounts([source for source in sources if any(source.group_rows)], spec)
    for small, large in combinations(sorted(medians, key=decimals_of), 2):
        ratio, orders = medians[large] / medians[small], decimals_of(large) - decimals_of(small)
        if abs(math.log10(ratio) - orders) < _TOLERANCE * orders:
            raise FraudrayError(
                f"Converted by the spec's rates, a typical amount in {large} is {ratio:,.0f} times one in {small}. "
                f"So '{spec.amount}' seems to be in minor units, such as cents and whole yen. In the spec, set "
                "'minor_units: true' and do not divide the amount. If the amounts are right, set 'minor_units: false'."
            )


def _median_amounts(sources: Sequence[Source], spec: Spec) -> dict[str, float]:
    """The median converted amount of each currency that has enough rows, in the first rows of some files."""
    with_codes = spec.model_copy(update={"category": spec.currency_column})
    batches = [
        batch.filter(pc.equal(batch[Col.PROBLEM], 0))
        for source in sources[:: len(sources) // _FILES_SAMPLED + 1]
        for batch in islice(read_rows(source, range(len(source.group_rows)), with_codes, [Col.AMOUNT, Col.CATEGORY]), 1)
    ]
    if not batches:
        return {}
    codes = pa.concat_arrays([batch[Col.CATEGORY].combine_chunks().cast(pa.string()) for batch in batches])
    amounts = np.abs(np.concatenate([batch[Col.AMOUNT].to_numpy() for batch in batches]))
    by_code = {
        code.upper(): amounts[pc.equal(codes, code).to_numpy(False) & (amounts > 0)]
        for code in codes.unique().to_pylist()
    }
    return {code: float(np.median(sample)) for code, sample in by_code.items() if len(sample) >= _FEWEST_ROWS}
