"""What look-alikes learn from the training rows: how rare each value is, and on which keys frauds come back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, draws
from fraudray.features.catalogue import all_features
from fraudray.features.feature import Key
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import taken
from fraudray.features.rarities import as_bits, compared_roles, fingerprints, fit_rarities
from fraudray.features.sources.lookalikes import is_difference
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.runtime.tasks import run_tasks
from fraudray.training.building import learnable

_ROWS_SAMPLED, _FRAUDS_SAMPLED = 500_000, 1_000_000
_FEATURES_A_KEY = 6
_MOST_DIFFERENCES = 128  # over all keys, though the first key always has its own


@dataclass(frozen=True)
class _Sampler:
    """The work of one task: a sample of a partition's training rows."""

    buckets: Buckets
    mature_until: int
    share: float
    one_fraud_in: int

    def __call__(self, partition: int) -> tuple[pd.DataFrame, np.ndarray]:
        """The times, labels and keys of the sample and of more frauds; and the fingerprints of the sample."""
        spec, columns = self.buckets.spec, self.buckets.read(PartitionSlice(partition)).columns
        rows, roles = taken(columns, learnable(spec, columns, self.mature_until)), compared_roles(spec)
        lots = draws(0, rows[Col.TIME], as_bits(rows[roles[0]]))
        is_drawn, is_fraud = lots / 2.0**64 <= self.share, (rows[Col.LABEL] == 1) & (lots % self.one_fraud_in == 0)
        drawn, kept = taken(rows, np.flatnonzero(is_drawn)), np.flatnonzero(is_drawn | is_fraud)
        names = [Col.TIME, Col.LABEL, *(key.column for key in Key.all_of(spec))]
        frame = pd.DataFrame({name: rows[name][kept] for name in names} | {"is_drawn": is_drawn[kept]})
        return frame, np.stack([fingerprints(as_bits(drawn[role])) for role in roles])


def lookalike_width(spec: Spec) -> int:
    """About how many features the look-alikes add."""
    columns, keys = len(compared_roles(spec)), len(Key.all_of(spec)) * spec.uses_labels
    return keys * _FEATURES_A_KEY + min(keys * columns, max(columns, _MOST_DIFFERENCES))


def with_lookalikes(
    features: FeatureSet, history: History, rows: int, mature_until: int, untested: float, progress: Progress
) -> FeatureSet:
    """The features with look-alikes, if the spec allows them. They learn from the earliest `untested` share of rows."""
    spec, roles = features.spec, compared_roles(features.spec)
    if not (spec.uses_labels and roles):
        return features
    one_fraud_in = history.stats.frauds.rows // _FRAUDS_SAMPLED + 1
    sampler = _Sampler(history.buckets, mature_until, _ROWS_SAMPLED / max(rows, 1), one_fraud_in)
    parts = run_tasks(sampler, range(history.buckets.shuffle.partitions), "Counting values", progress)
    frame, sample = pd.concat(part[0] for part in parts), np.concatenate([part[1] for part in parts], axis=1)
    times = frame[Col.TIME][frame["is_drawn"]].to_numpy()
    if untested < 1 and len(times):
        until = np.quantile(times, untested, method="lower")
        frame, sample = frame[frame[Col.TIME] < until], sample[:, times < until]
    rarities, keys = fit_rarities(roles, sample), ranked_keys(spec, frame)[: max(_MOST_DIFFERENCES // len(roles), 1)]
    allowed = all_features(spec, features.steps, rarities)
    names = tuple(feature.name for feature in allowed if feature.key in keys or not is_difference(feature))
    return features.model_copy(update={"names": names, "rarities": rarities})


def ranked_keys(spec: Spec, rows: pd.DataFrame) -> list[str]:
    """The keys, by how much more often a fraud than a legitimate row follows a known fraud of its key."""
    is_fraud, times = rows[Col.LABEL].to_numpy() == 1, rows[Col.TIME].to_numpy()

    def lead(key: Key) -> float:
        frauds = rows[is_fraud & (rows[key.column].to_numpy() != NO_KEY)]
        first = frauds.groupby(key.column)[Col.TIME].min().reindex(rows[key.column]).to_numpy(float)
        follows = times > first + spec.label_delay_span
        frauds_rate, others_rate = (follows[chosen].sum() / max(chosen.sum(), 1) for chosen in (is_fraud, ~is_fraud))
        return float(frauds_rate - others_rate)

    return [key.name for key in sorted(Key.all_of(spec), key=lead, reverse=True)]
