"""LightGBM, under its own parameter names."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from fraudray.features.examples import Examples
from fraudray.models.boosted import FOREST_FILE, MANY_ROWS, BoostedTrees
from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Files, Fitting, json_file
from fraudray.models.forest.importing import from_lightgbm
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.lightgbm_choice import RECENT, SEPARABLE, Attempt, Stopping, best_attempt
from fraudray.models.refitting import fewest_trees
from fraudray.models.sampling.thinning import Chances, by_risk, evenly, thinned

_FRAUDS_FOR_A_PILOT = 1000
_PILOT = {"trees": 25, "learning_rate": 0.3, "num_leaves": 15, "lambda_l2": 5.0, "cat_l2": 100.0}
_PILOT |= {"min_sum_hessian_in_leaf": 0.5}
_SEPARABLE_FROM = 0.8  # the share of the log loss that the pilot explains
_FEW_CODES, _FOR_FEW_CODES = 32, {"cat_smooth": 1.0, "cat_l2": 1.0}


class LightGBM(BoostedTrees):
    """The LightGBM family. With many frauds, the held-out rows choose the parameters that are not set."""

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
    cat_l2: float = Field(10.0, ge=0)
    extra_trees: bool = False
    goss: bool = False  # each tree sees the tenth of the rows with most error, and another tenth at random
    half_life: float = Field(0.0, ge=0)  # the days in which a row's weight halves; 0 is never
    adapt: bool = True  # thin the easy rows, and let the held-out rows choose the parameters that are not set

    @model_validator(mode="after")
    def _one_way_of_sampling(self) -> Self:
        if self.goss and self.bagging_fraction < 1:
            raise ValueError("goss and bagging_fraction cannot be combined")
        return self

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        return super()._defaults_for(rows, frauds) | {"goss": rows >= MANY_ROWS and self.bagging_fraction == 1}

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        import lightgbm  # scoring does without it

        def binned(chances: Chances | None) -> tuple[Examples, Any, Any]:
            random = np.random.default_rng(self.seed)  # every worker keeps the same held-out rows
            held_out, rows = thinned(fitting.validation, chances, random), thinned(fitting.train, chances, random)
            coded, params = fitting.layout.categorical, self._parameters(fitting)

            def datasets() -> tuple[Any, Any]:
                train = lightgbm.Dataset(
                    rows.features, rows.labels, weight=rows.weights, categorical_feature=coded, params=params
                )
                return train, train.create_valid(held_out.features, held_out.labels, held_out.weights, params=params)

            is_for_pilot = chances is evenly
            if not is_for_pilot and (rows is not fitting.train or held_out is not fitting.validation):
                return rows, *datasets()  # this fit's own pilot has chosen them
            size = rows.features.nbytes // 2 + held_out.features.nbytes  # at most; a refit never bins the latter
            train, validation = fitting.reuse(("lightgbm", is_for_pilot, self.max_bin, self.seed), datasets, size)
            return rows, train, validation

        def attempt(changes: Mapping[str, Any]) -> Attempt:
            changes = self._unset(changes)
            train.construct().set_field("weight", _by_recency(rows, changes.get("half_life", self.half_life)))
            return self._boosted(changes, fitting, train, validation)

        has_pilot, usual = self.adapt and len(fitting.all_frauds) >= _FRAUDS_FOR_A_PILOT, {}
        rows, train, validation = binned(evenly if has_pilot else None)
        # Workers stay joined for as long as this booster lives. A port cannot be bound again at once for each fit.
        joined = lightgbm.Booster(self._parameters(fitting) | dict(fitting.peers), train) if fitting.peers else None
        if has_pilot:
            pilot = self._boosted(_PILOT, fitting, train, validation)
            rows, train, validation = binned(by_risk(ForestScorer(from_lightgbm(pilot.text)).margins))
            is_thinned = len(validation.label) < len(fitting.validation.labels)
            usual = {} if fitting.is_refit else _suited_to(pilot, fitting, is_thinned)
        files = {}
        if self.adapt and not fitting.is_refit and "num_leaves" not in self.model_fields_set:
            is_long = fitting.days_spanned > RECENT["half_life"] and "half_life" not in self.model_fields_set
            best, choice = best_attempt(usual, attempt, fitting.validation.labels, try_recent=is_long)
            files[CHOICE_FILE] = json_file(choice)
        else:
            best = attempt(usual)
        del joined
        forest = from_lightgbm(best.text).to_bytes()
        return files | {"model.txt": best.text.encode(), FOREST_FILE: forest, ADAPTED_FILE: json_file(best.parameters)}

    def _boosted(self, changes: Mapping[str, Any], fitting: Fitting, train: Any, validation: Any) -> Attempt:
        """One fit. The held-out rows stop it, unless it is a refit, whose number of trees is settled."""
        import lightgbm

        family = self.model_copy(update=changes)
        booster = lightgbm.Booster(family._parameters(fitting), train)
        if fitting.is_refit:
            for tree in range(family.trees):
                booster.update()
                fitting.on_step(tree + 1, family.trees)
            trees, measures = family.trees, (math.nan, math.nan)
        else:
            booster.add_valid(validation, "held out")
            fewest = fewest_trees(family.trees, family.learning_rate)
            stopping = Stopping(family.patience, int(fitting.validation.labels.sum()), fewest)
            for tree in range(family.trees):
                booster.update()
                fitting.on_step(tree + 1, family.trees)
                if not stopping.add(*(evaluation[2] for evaluation in booster.eval_valid())):
                    break
            trees = stopping.trees
            measures = stopping.losses[trees - 1], stopping.precisions[trees - 1]
        # The parameters at the end would name the workers' addresses; the manifest has those that matter.
        text = booster.model_to_string(trees).partition("\nparameters:")[0]
        return Attempt({**changes, "trees": trees}, text, *measures)

    def _unset(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these parameters that the user has not set."""
        return {key: value for key, value in changes.items() if key not in self.model_fields_set}

    def _parameters(self, fitting: Fitting) -> dict[str, Any]:
        params = self._library_parameters("goss", "passes", "adapt", "half_life") | {
            "objective": "binary",
            "metric": ["binary_logloss", "average_precision"],
            "bagging_freq": 1,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,  # so that one binning serves every fit
            "num_threads": fitting.threads,
            "verbosity": -1,
        }
        if self.goss:
            params |= {"data_sample_strategy": "goss", "top_rate": 0.1, "other_rate": 0.1}
        if fitting.peers:
            params |= {"tree_learner": "data_parallel", "pre_partition": True, "num_machines": fitting.workers}
        return params


def _by_recency(rows: Examples, half_life: float) -> np.ndarray | None:
    """The rows' weights, halved for every `half_life` days of age, and with the same sum as before."""
    if not half_life or rows.days is None:
        return rows.weights
    weights = rows.weights_or_ones * np.exp2((rows.days - rows.days.max()).astype(np.float64) / half_life)
    return weights * (rows.weights_or_ones.sum() / weights.sum())


def _suited_to(pilot: Attempt, fitting: Fitting, is_thinned: bool) -> dict[str, Any]:
    """The changes to the usual parameters that the pilot calls for."""
    changes: dict[str, Any] = {"goss": False} if is_thinned else {}  # thinning does its work
    rate = np.average(fitting.validation.labels, weights=fitting.validation.weights)
    if 1 - pilot.loss / -(rate * math.log(rate) + (1 - rate) * math.log(1 - rate)) >= _SEPARABLE_FROM:
        changes |= SEPARABLE | (_FOR_FEW_CODES if max(fitting.layout.codes) <= _FEW_CODES else {})
    return changes
