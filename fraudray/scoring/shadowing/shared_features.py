"""Scoring the challenger in the served model's tasks, from one matrix that has the features of both."""

import numpy as np
import pyarrow as pa

from fraudray.features.feature_set import FeatureSet
from fraudray.models.bundle import Bundle
from fraudray.scoring.model_inputs import steps_over
from fraudray.scoring.scorer import loaded
from fraudray.scoring.shadowing.challenger import Shadow, described
from fraudray.scoring.shadowing.time_limit import in_time


def sharing_challenger(shadow: Shadow | None) -> Bundle | None:
    """The challenger, if it is to score in those tasks."""
    return shadow.bundle if shadow and not shadow.error and not shadow.own_run else None


def features_to_build(served: FeatureSet, shadow: Shadow | None) -> FeatureSet:
    """The served model's features and categories, followed by those that only such a challenger has."""
    if not (challenger := sharing_challenger(shadow)):
        return served
    own = challenger.manifest.features
    vocabularies = {
        role: tuple(dict.fromkeys([*values, *own.vocabularies[role]])) for role, values in served.vocabularies.items()
    }
    names = tuple(dict.fromkeys([*served.names, *own.names]))
    rarities = served.rarities or own.rarities
    built = FeatureSet(spec=served.spec, names=names, vocabularies=vocabularies, steps=served.steps, rarities=rarities)
    return built.with_neighbours(served.neighbours)


def narrowed_to(served: FeatureSet, matrix: np.ndarray) -> np.ndarray:
    """The served model's own matrix, made in place from that of `features_to_build`."""
    for column, like in served.coded_like.items():
        np.minimum(matrix[:, column], len(served.vocabularies[served.names[like]]), out=matrix[:, column])
    return matrix[:, : len(served.names)]


def shadow_scores(
    shadow: Shadow, built: FeatureSet, matrix: np.ndarray, addresses: np.ndarray
) -> tuple[pa.Array, str | None]:
    """The challenger's scores of some rows, null where it has none, and what went wrong."""
    scores, error = np.full(len(matrix), np.nan), shadow.error
    try:
        if challenger := sharing_challenger(shadow):
            ready = loaded("shadow", challenger.id, lambda: challenger)
            scores = in_time(shadow.time_limit, lambda: _score(ready, built, matrix))
            if np.isnan(scores).any():
                error = "The challenger gave some rows a score that is not a number."
        elif shadow.own_run:
            known, its_scores = shadow.own_run
            places = np.searchsorted(known, addresses)
            matched = np.flatnonzero(places < len(known))
            matched = matched[known[places[matched]] == addresses[matched]]
            scores[matched] = its_scores[places[matched]]
    except Exception as raised:
        error = described(raised)
    return pa.array(scores, mask=np.isnan(scores)), error


def _score(challenger: Bundle, built: FeatureSet, matrix: np.ndarray) -> np.ndarray:
    own, scores = challenger.manifest.features, np.empty(len(matrix))
    columns = [built.names.index(name) for name in own.names]
    codes = {column: _own_codes(own, built, own.names[like]) for column, like in own.coded_like.items()}
    for step in steps_over(len(matrix)):
        own_columns = matrix[step].T[columns]
        for column, by_code in codes.items():
            own_columns[column] = by_code[np.nan_to_num(own_columns[column], nan=-1).astype(np.intp)]
        scores[step] = challenger.scores(own_columns.T)
    return scores


def _own_codes(own: FeatureSet, built: FeatureSet, role: str) -> np.ndarray:
    """The challenger's code for each of the built ones, and last of all NaN for a missing value."""
    codes = {value: code for code, value in enumerate(own.vocabularies[role])}
    return np.array([*(codes.get(value, len(codes)) for value in built.vocabularies[role]), len(codes), np.nan])
