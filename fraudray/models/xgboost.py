"""XGBoost, under its own parameter names."""

import json
import socket
import warnings
from functools import partial
from typing import Any

from pydantic import Field

from fraudray.errors import FraudrayError
from fraudray.models.boosted import FOREST_FILE, BoostedTrees
from fraudray.models.contract import ADAPTED_FILE, Files, Fitting, json_file
from fraudray.models.forest.importing import from_xgboost
from fraudray.models.refitting import fewest_trees


class XGBoost(BoostedTrees):
    """The XGBoost family."""

    name = "xgboost"
    summary = "Gradient-boosted trees, grown level by level"

    max_depth: int = Field(6, ge=1, le=30)
    min_child_weight: float = Field(0.5, ge=0)
    reg_alpha: float = Field(0.0, ge=0)
    reg_lambda: float = Field(5.0, ge=0)
    gamma: float = Field(0.0, ge=0)
    colsample_bytree: float = Field(0.5, gt=0, le=1)
    subsample: float = Field(1.0, gt=0, le=1)
    max_bin: int = Field(256, ge=2, le=65_535)

    @property
    def trains_on_gpu(self) -> bool:
        return True

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        """Boost the trees. Several workers do so inside XGBoost's own collective, which needs no parameter."""
        import xgboost  # scoring does without it

        class Steps(xgboost.callback.TrainingCallback):
            def after_iteration(_, model: Any, epoch: int, evals_log: Any) -> bool:
                fitting.on_step(epoch + 1, self.trees)
                if fitting.look and epoch + 1 == fewest:
                    fitting.look(model.predict(validation, output_margin=True))
                return False

        device = _usable(fitting.device)
        kinds = ["c" if codes else "q" for codes in fitting.layout.codes]
        matrix = partial(
            xgboost.QuantileDMatrix,
            feature_types=kinds,
            enable_categorical=True,
            max_bin=self.max_bin,
            nthread=fitting.threads,
        )
        train = matrix(fitting.train.features, fitting.train.labels, weight=fitting.train.weights)
        validation = matrix(
            fitting.validation.features, fitting.validation.labels, weight=fitting.validation.weights, ref=train
        )
        params, fewest = self._library_parameters(), fewest_trees(self.trees, self.learning_rate)
        booster = xgboost.train(
            params
            | {"objective": "binary:logistic", "tree_method": "hist", "nthread": fitting.threads, "device": device},
            train,
            self.trees,
            evals=[] if fitting.is_refit else [(validation, "validation")],
            early_stopping_rounds=None if fitting.is_refit else max(self.patience, fewest),
            verbose_eval=False,
            callbacks=[Steps()],
        )
        trees = self.trees if fitting.is_refit else max(booster.best_iteration + 1, fewest)
        saved = bytes(booster[:trees].save_raw("json"))
        forest = from_xgboost(saved).to_bytes()
        return {"model.json": saved, FOREST_FILE: forest, ADAPTED_FILE: json_file({"trees": trees})}


def _usable(device: str) -> str:
    """XGBoost's name for a device. One that it cannot find is refused, since it would only warn, and use the CPUs."""
    import xgboost

    wanted = device.partition(":")[0]  # Ray shows each worker only its own GPU
    with warnings.catch_warnings(action="ignore"):
        config = json.loads(xgboost.Booster({"device": wanted, "num_feature": 1}).save_config())
    if not config["learner"]["generic_param"]["device"].startswith(wanted):
        raise FraudrayError(
            f"A worker on {socket.gethostname()} was given a GPU, but XGBoost {xgboost.__version__} cannot use it. "
            "Install the package xgboost, not xgboost-cpu, and a CUDA driver there, or pass --gpus 0 to use CPUs."
        )
    return wanted
