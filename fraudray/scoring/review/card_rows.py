"""The rows of the cards whose cases the report opens, read once more from the run's buckets."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.reading.rows import ENTITY, KEPT
from fraudray.data.reading.rule_inputs import RULE_INPUT
from fraudray.features.feature_set import FeatureSet
from fraudray.features.wording import Wording
from fraudray.history.buckets import Buckets
from fraudray.scoring.addresses import addresses_of


def card_rows(buckets: Buckets, features: FeatureSet, cases: np.ndarray) -> pd.DataFrame:
    """The usable rows of each case's card, by time. `cases` has a line for each: its bucket and its address.

    Categories are the model's words for them. Keys stay hashed, and are missing where a row has none.
    """
    parts = []
    for bucket in np.unique(cases[:, 0]).tolist():
        firsts = cases[cases[:, 0] == bucket, 1]
        read = buckets.read_cards(bucket, partial(_is_among, firsts))
        rows = read.table.take(read.order)
        addresses = addresses_of(rows)
        cards = rows[Col.CARD].to_numpy() if Col.CARD in rows.column_names else np.full(len(rows), NO_KEY)
        shown = _shown(rows, features).assign(**{Col.ADDRESS: addresses})
        for first in np.flatnonzero(np.isin(addresses, firsts)):
            is_own = addresses == addresses[first] if cards[first] == NO_KEY else cards == cards[first]
            parts.append(shown[is_own].assign(**{Col.CASE: addresses[first]}))
    return pd.concat(parts)


def _shown(rows: pa.Table, features: FeatureSet) -> pd.DataFrame:
    wording, columns = Wording(features), {}
    for name in rows.column_names:
        values = rows[name].combine_chunks()
        if name in (Col.TIME, Col.AMOUNT):
            columns[name] = values.to_numpy(False)
        elif name.startswith(KEPT) and not name.startswith(KEPT + RULE_INPUT):
            columns[name] = np.array([None if value is None else str(value) for value in values.to_pylist()], object)
        elif name == Col.MERCHANT or name.startswith(ENTITY):
            columns[name] = np.where(values.to_numpy() == NO_KEY, None, values.to_numpy().astype(object))
        elif name in features.vocabularies and name in features.names:
            vocabulary, column = features.vocabularies[name], features.names.index(name)
            codes = pc.index_in(values, pa.array(keys_of(vocabulary))).fill_null(len(vocabulary)).to_numpy()
            words = np.array([wording.shown(column, code) for code in range(len(vocabulary) + 1)], object)
            columns[name] = np.where(values.to_numpy() == NO_KEY, None, words[codes])
    return pd.DataFrame(columns, range(len(rows)))


def _is_among(addresses: np.ndarray, rows: pa.RecordBatch) -> np.ndarray:
    return np.isin(addresses_of(rows), addresses)
