"""Features of rows that are all in one process."""

import numpy as np

from fraudray.features.across_cards import EntityPlan
from fraudray.features.inputs import taken


def matrix_of(features, columns):
    """The features of every row of columns that are in card and time order."""
    count, given = len(next(iter(columns.values()))), {}
    for plan in EntityPlan.all_in(features):
        sent = plan.columns_to_send(columns)
        keyed = np.flatnonzero(sent["key"])
        summaries = [summary.summarise(columns).to_batches() for summary in plan.summaries]
        values, lines = plan.compute(taken(sent, keyed), len(keyed), summaries)
        matrix = np.full((count, values.shape[1]), np.nan, np.float32)
        matrix[keyed[lines]] = values
        given |= {feature.name: column for feature, column in zip(plan.features, matrix.T, strict=True)}
    return features.matrix(columns, np.arange(count), given)
