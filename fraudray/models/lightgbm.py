"""LightGBM, under its own parameter names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from fraudray.features.examples import Examples
from fraudray.models.boosted import FOREST_FILE, BoostedTrees
from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Files, Fitting, json_file
from fraudray.models.forest.importing import from_lightgbm
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.lightgbm_bins import Bins, fit_each
from fraudray.models.lightgbm_choice import RECENT, SEPARABLE, Attempt, Parameters, Point, Stopping, best_attempt
from fraudray.models.lightgbm_pilot import Pilot
from fraudray.models.refitting import fewest_trees

# With few frauds, thinning costs a little accuracy on real tables. So it is only for those that are slow to fit.
_FRAUDS_FOR_A_PILOT, _VALUES_FOR_A_PILOT = 1000, 10**7
_FEW_CODES, _FOR_FEW_CODES = 32, {"cat_smooth": 1.0, "cat_l2": 1.0}
_TREES_A_MEASURE = 5  # sorting the held-out rows can take as long as growing a tree
_USUAL_TREES = 300  # of a candidate, to judge whether tasks would repay their start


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
    thin_to: float = Field(10.0, gt=0)  # the legitimate rows that thinning keeps for each fraud
    adapt: bool = True  # thin the easy rows, and let the held-out rows choose the parameters that are not set

    @model_validator(mode="after")
    def _one_way_of_sampling(self) -> Self:
        if self.goss and self.bagging_fraction < 1:
            raise ValueError("goss and bagging_fraction cannot be combined")
        return self

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        joined = self._join(fitting) if fitting.peers else None
        pilot, is_separable = None, False
        is_large = fitting.peers or fitting.train.features.size >= _VALUES_FOR_A_PILOT  # workers must decide alike
        if self.adapt and (is_large or len(fitting.all_frauds) >= _FRAUDS_FOR_A_PILOT):
            pilot, is_separable = fitting.reuse(("pilot", self.seed), partial(self._pilot, fitting), 0)
        usual = SEPARABLE | (_FOR_FEW_CODES if max(fitting.layout.codes) <= _FEW_CODES else {}) if is_separable else {}
        frauds, bins = int(fitting.validation.labels.sum()), cache(partial(self._bins, fitting, pilot))

        def look(text: str) -> None:
            if fitting.look:
                fitting.look(ForestScorer(from_lightgbm(text)).margins(fitting.validation.features))

        def boosting(changes: Parameters, to_beat: float) -> _Boosting:
            family = self.model_copy(update=changes)
            rows = bins(family.thin_to if pilot else 0)
            return _Boosting(family, changes, rows, _shared(fitting), None if fitting.is_refit else frauds, to_beat)

        def attempts(candidates: Sequence[Parameters], to_beat: float = 0) -> list[Attempt]:
            fits = [boosting(self._unset(changes), to_beat) for changes in candidates]
            # There is one progress bar, and the very first fit has the look.
            fits[0] = replace(fits[0], on_step=fitting.on_step, look=look if fitting.look and not to_beat else None)
            size = sum(fit.bins.cells for fit in fits) * min(self.trees, _USUAL_TREES)
            return fit_each(_Boosting.run, fits, size, fitting.threads, fitting.side_by_side)

        files = {}
        if self.adapt and not fitting.is_refit and "num_leaves" not in self.model_fields_set:
            is_long = fitting.days_spanned > RECENT["half_life"] and "half_life" not in self.model_fields_set
            best, choice = best_attempt(usual, attempts, frauds, is_long, is_separable)
            files[CHOICE_FILE] = json_file(choice)
        else:
            [best] = attempts([usual])
        del joined
        forest = from_lightgbm(best.text).to_bytes()
        return files | {"model.txt": best.text.encode(), FOREST_FILE: forest, ADAPTED_FILE: json_file(best.parameters)}

    def _join(self, fitting: Fitting) -> Any:
        """A booster that keeps the workers joined while it lives. A port cannot be bound again at once for each fit."""
        import lightgbm  # scoring does without it

        made_up = np.arange(100)
        rows = lightgbm.Dataset(made_up[:, None].astype(np.float32), made_up % 2, params={"verbosity": -1})
        return lightgbm.Booster({**_shared(fitting), **fitting.peers, "num_threads": 1, "verbosity": -1}, rows)

    def _binning(self, fitting: Fitting) -> Parameters:
        return _shared(fitting) | {"seed": self.seed, "num_threads": fitting.threads}

    def _pilot(self, fitting: Fitting) -> tuple[Pilot, bool]:
        """A pilot, and whether it finds the classes separable. Few frauds cannot tell, and a refit must not ask."""
        pilot = Pilot.fit(fitting, self._binning(fitting))
        can_tell = not fitting.is_refit and len(fitting.all_frauds) >= _FRAUDS_FOR_A_PILOT
        return pilot, can_tell and pilot.separates(fitting.validation)

    def _bins(self, fitting: Fitting, pilot: Pilot | None, thin_to: float) -> Bins:
        def binned() -> Bins:
            rows = pilot.training_rows(fitting, thin_to) if pilot else fitting.train
            held_out: Examples | None = None
            if not fitting.is_refit:
                held_out = pilot.held_out_rows(fitting) if pilot else fitting.validation
            return Bins(rows, held_out, fitting.layout.categorical, self._binning(fitting) | {"max_bin": self.max_bin})

        size = 2 * (fitting.train.features.size + fitting.validation.features.size)  # at most
        return fitting.reuse(("bins", thin_to, self.max_bin, self.seed), binned, size)

    def _unset(self, changes: Mapping[str, Any]) -> Parameters:
        """Those of these parameters that the user has not set."""
        return {key: value for key, value in changes.items() if key not in self.model_fields_set}

    @property
    def booster_parameters(self) -> Parameters:
        params = self._library_parameters("goss", "adapt", "half_life", "thin_to")
        params |= {"metric": ["binary_logloss", "average_precision"], "bagging_freq": 1}
        return params | ({"data_sample_strategy": "goss", "top_rate": 0.1, "other_rate": 0.1} if self.goss else {})


@dataclass(frozen=True)
class _Boosting:
    """One candidate's fit, which another process may run."""

    family: LightGBM
    changes: Parameters  # that made it this candidate
    bins: Bins
    shared: Parameters
    held_out_frauds: int | None  # None in a refit, whose number of trees is settled
    to_beat: float
    on_step: Callable[[int, int], None] | None = None
    look: Callable[[str], None] | None = None  # takes the model's text, once it has its fewest trees

    def run(self, threads: int) -> Attempt:
        family, most = self.family, self.family.trees
        params = family.booster_parameters | self.shared | {"num_threads": threads}
        booster, stopping = self.bins.booster(params, family.half_life), None
        fewest = fewest_trees(most, family.learning_rate)
        if self.held_out_frauds is not None:
            stopping = Stopping(family.patience, self.held_out_frauds, fewest, most, self.to_beat)
        for trees in range(1, most + 1):
            booster.update()
            if self.on_step:
                self.on_step(trees, most)
            if self.look and trees == fewest:
                self.look(booster.model_to_string())
            if stopping and (trees % _TREES_A_MEASURE == 0 or trees == most):
                loss, precision = (float(measure[2]) for measure in booster.eval_valid())
                if not stopping.add(Point(trees, loss, precision)):
                    break
        trees = stopping.kept.trees if stopping else most
        # The parameters at the end would name the workers' addresses; the manifest has those that matter.
        text = booster.model_to_string(trees).partition("\nparameters:")[0]
        outcome = (stopping.kept.average_precision, stopping.has_lost) if stopping else ()
        return Attempt({**self.changes, "trees": trees}, text, *outcome)


def _shared(fitting: Fitting) -> Parameters:
    """The parameters of a fit that several workers share."""
    together = {"tree_learner": "data_parallel", "pre_partition": True, "num_machines": fitting.workers}
    return together if fitting.peers else {}
