"""LightGBM, under its own parameter names."""

from typing import Any, Self

from pydantic import Field, model_validator

from fraudray.forest.importing import from_lightgbm
from fraudray.models.boosted import FOREST_FILE, MANY_ROWS, BoostedTrees
from fraudray.models.contract import Files, Fitting


class LightGBM(BoostedTrees):
    name = "lightgbm"
    summary = "Gradient-boosted trees, grown leaf by leaf"

    num_leaves: int = Field(31, ge=2, le=131_072)
    max_depth: int = Field(-1, ge=-1)
    min_data_in_leaf: int = Field(20, ge=1)
    min_sum_hessian_in_leaf: float = Field(0.5, ge=0)
    lambda_l1: float = Field(0.0, ge=0)
    lambda_l2: float = Field(5.0, ge=0)
    feature_fraction: float = Field(0.5, gt=0, le=1)
    bagging_fraction: float = Field(1.0, gt=0, le=1)
    max_bin: int = Field(255, ge=2, le=65_535)
    cat_smooth: float = Field(10.0, ge=0)
    extra_trees: bool = False
    goss: bool = False  # each tree sees the tenth of the rows with most error, and another tenth at random

    @model_validator(mode="after")
    def _one_way_of_sampling(self) -> Self:
        if self.goss and self.bagging_fraction < 1:
            raise ValueError("goss and bagging_fraction cannot be combined")
        return self

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        return super()._defaults_for(rows, frauds) | {"goss": rows >= MANY_ROWS and self.bagging_fraction == 1}

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        import lightgbm  # scoring does without it

        params = self._library_parameters("goss", "passes") | {
            "objective": "binary",
            "bagging_freq": 1,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": fitting.threads,
            "verbosity": -1,
        }
        if self.goss:
            params |= {"data_sample_strategy": "goss", "top_rate": 0.1, "other_rate": 0.1}
        if fitting.peers:
            params |= {"tree_learner": "data_parallel", "pre_partition": True, **fitting.peers}
        train = lightgbm.Dataset(
            fitting.train.features, fitting.train.labels, categorical_feature=fitting.layout.categorical
        )
        booster = lightgbm.train(
            params,
            train,
            self.trees,
            [train.create_valid(fitting.validation.features, fitting.validation.labels)],
            callbacks=[lightgbm.early_stopping(self.patience, verbose=False)],
        )
        # The parameters at the end would name the workers' addresses; the manifest has those that matter.
        text = booster.model_to_string(booster.best_iteration).partition("\nparameters:")[0]
        return {"model.txt": text.encode(), FOREST_FILE: from_lightgbm(text).to_bytes()}
