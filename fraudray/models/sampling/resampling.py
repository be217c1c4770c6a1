"""Running the chosen samplers over one worker's shard of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples, Layout
from fraudray.models.sampling.options import MOST_ROWS_TO_EDIT, SamplingOptions
from fraudray.models.scaling import Scaling

_ROWS_COMPARED = 5000


@dataclass(frozen=True)
class Resampling:
    """The chosen samplers, ready to run on one worker's rows."""

    options: SamplingOptions
    layout: Layout
    all_frauds: np.ndarray  # every worker's, since frauds are too few to share out among generators
    workers: int
    seed: int
    use_gpu: bool = False

    @property
    def frauds_a_worker(self) -> float:
        return len(self.all_frauds) / self.workers

    def run(self, train: Examples, draws: int = 0) -> tuple[Examples, dict[str, Any]]:
        """The new rows, and a report. With `draws`, there are synthetic rows for that many different epochs."""
        options, report = self.options, dict[str, Any]()
        options.refuse_too_few(len(self.all_frauds))
        scaling = Scaling.fit(train.features[:, self.layout.numeric])
        if "outliers" in options.samplers and self.layout.numeric:
            before, train = len(train.labels), self._without_outliers(train, scaling)
            report["outliers_dropped"] = before - len(train.labels)
        legitimate = np.flatnonzero(train.labels == 0)
        kept = options.legitimate_wanted(self.frauds_a_worker, len(legitimate))
        if "undersample" in options.samplers:
            keep = train.labels == 1
            keep[np.random.default_rng(self.seed).choice(legitimate, kept, replace=False)] = True
            train = train.where(keep)
        if "undersample" in options.samplers or (options.synthesiser and options.r_syn == "balance"):
            train, _ = train.with_classes_alike()  # or the weights would undo the mix that was asked for
        count = options.synthetic_wanted(self.frauds_a_worker, kept if draws else int(np.sum(train.labels == 0)))
        count = max(count, min(count * draws, len(train.labels)))
        if options.synthesiser == "smote-enn" and len(train.labels) + count > MOST_ROWS_TO_EDIT:
            raise FraudrayError(
                f"smote-enn would compare {len(train.labels) + count:,} rows with one another; the limit is "
                f"{MOST_ROWS_TO_EDIT:,} a worker. Use --set sampler=undersample+smote-enn, or more --workers."
            )
        if count:
            made, report["fidelity"] = self._synthesised(count, scaling)
            train = train.with_synthetic(made)
        if options.synthesiser == "smote-enn":
            train = self._edited(train, scaling)
        frauds = int(train.labels.sum())
        report |= {"frauds": frauds - train.synthetic, "synthetic": train.synthetic}
        return train, report | {"legitimate": len(train.labels) - frauds}

    def _numbers(self, rows: np.ndarray, scaling: Scaling) -> np.ndarray:
        if not self.layout.numeric:
            raise FraudrayError("smote-enn needs a numeric feature, and the spec has none. Use --set sampler=smote.")
        return scaling.scaled(rows[:, self.layout.numeric])

    def _without_outliers(self, train: Examples, scaling: Scaling) -> Examples:
        """Drop the most unusual legitimate rows, by an Isolation Forest that sees as many frauds as legitimate rows.

        Fitted on legitimate rows alone, it drops just those that look like fraud, which a model most needs to see.
        """
        from sklearn.ensemble import IsolationForest

        legitimate, random = np.flatnonzero(train.labels == 0), np.random.default_rng(self.seed)
        numbers = self._numbers(train.features, scaling)[legitimate]
        both = [random.choice(rows, _ROWS_COMPARED) for rows in (numbers, self._numbers(self.all_frauds, scaling))]
        normality = IsolationForest(random_state=self.seed).fit(np.vstack(both)).score_samples(numbers)
        oddest_first, keep = legitimate[np.argsort(normality, kind="stable")], np.ones(len(train.labels), bool)
        weights = train.weights_or_ones[oddest_first]
        keep[oddest_first] = np.cumsum(weights) - weights / 2 >= self.options.outlier_share * weights.sum()
        return train.where(keep)

    def _synthesised(self, count: int, scaling: Scaling) -> tuple[np.ndarray, dict[str, dict[str, float]]]:
        from fraudray.models.sampling.synthesis import FraudSynthesiser

        options, real = self.options, FraudSynthesiser(self.all_frauds, self.layout, scaling, self.seed)
        if options.synthesiser != "ctgan":
            made = real.smote(count)
            return made, {"smote": real.fidelity(made[:_ROWS_COMPARED])}
        made = real.ctgan(count, options.ctgan_steps, options.ctgan_batch_size, self.use_gpu)
        compared = {"ctgan": made[:_ROWS_COMPARED], "smote": real.smote(min(count, _ROWS_COMPARED))}
        return made, {name: real.fidelity(rows) for name, rows in compared.items()}

    def _edited(self, train: Examples, scaling: Scaling) -> Examples:
        from imblearn.under_sampling import EditedNearestNeighbours

        editor = EditedNearestNeighbours(sampling_strategy="all")
        editor.fit_resample(self._numbers(train.features, scaling), train.labels)
        keep = np.zeros(len(train.labels), bool)
        keep[editor.sample_indices_] = True
        if len(set(train.labels[keep])) < 2:
            raise FraudrayError("smote-enn removed a whole class, since the two overlap. Use --set sampler=smote.")
        return train.where(keep)
