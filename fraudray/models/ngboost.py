"""NGBoost. The library can only pickle itself, so its trees are saved as a forest."""

import numpy as np
from pydantic import Field

from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples
from fraudray.models.boosted import FOREST_FILE, ForestPredictor
from fraudray.models.contract import ADAPTED_FILE, Files, Fitting, json_file
from fraudray.models.forest.sklearn_trees import OrdinalEncoder
from fraudray.models.forest.trees import Forest
from fraudray.models.refitting import fewest_trees
from fraudray.models.subsampled import Subsampled, subsample


class NGBoost(Subsampled):
    name = "ngboost"
    summary = "Trees boosted along the natural gradient"
    is_exact = True
    fitting_extras = ("ngboost",)

    max_rows: int = Field(50_000, ge=10)
    trees: int = Field(300, ge=1, le=100_000)
    patience: int = Field(30, ge=1)
    learning_rate: float = Field(0.05, gt=0, le=1)
    max_depth: int = Field(3, ge=1, le=30)
    min_samples_leaf: int = Field(20, ge=1)
    col_sample: float = Field(0.5, gt=0, le=1)
    minibatch_frac: float = Field(1.0, gt=0, le=1)

    def _fit_sample(self, fitting: Fitting, sample: Examples, shift: float) -> Files:
        from ngboost import NGBClassifier
        from sklearn.tree import DecisionTreeRegressor

        ordinals = OrdinalEncoder(sample, fitting.layout)
        held_out, held_out_shift = subsample(fitting.validation, self.max_rows, np.random.default_rng(self.seed))
        booster = NGBClassifier(
            Base=DecisionTreeRegressor(max_depth=self.max_depth, min_samples_leaf=self.min_samples_leaf),
            n_estimators=self.trees,
            random_state=self.seed,
            verbose=False,
            **self.model_dump(include={"learning_rate", "col_sample", "minibatch_frac"}),
        )
        fewest = fewest_trees(self.trees, self.learning_rate)
        to_sample_mix = np.where(held_out.labels, np.exp(held_out_shift - shift), 1)
        try:
            booster.fit(
                ordinals.numbers(sample.features),
                sample.labels,
                ordinals.numbers(held_out.features),
                held_out.labels,
                sample_weight=sample.weights,
                val_sample_weight=to_sample_mix * held_out.weights_or_ones,
                early_stopping_rounds=None if fitting.is_refit else max(self.patience, fewest),
            )
        except (ValueError, np.linalg.LinAlgError):
            raise FraudrayError("ngboost diverged. Lower it with --set learning_rate=0.01.") from None
        kept = self.trees if fitting.is_refit else max(booster.best_val_loss_itr + 1, fewest)
        steps = zip(booster.base_models, booster.scalings, booster.col_idxs, strict=True)
        trees = [
            ordinals.nodes(learner.tree_, -self.learning_rate * scale * learner.tree_.value[:, 0, 0], columns)
            for [learner], scale, columns in list(steps)[:kept]
        ]
        forest = Forest.of(trees, fitting.layout.own, float(booster.init_params[0]) + shift)
        return {FOREST_FILE: forest.to_bytes(), ADAPTED_FILE: json_file({"trees": len(trees)})}

    @classmethod
    def load(cls, files: Files) -> ForestPredictor:
        return ForestPredictor(Forest.from_bytes(files[FOREST_FILE]))
