"""From `--model` and `--set` to configured models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from fraudray.errors import FraudrayError, explain_invalid, suggestion
from fraudray.models.attention import Attention
from fraudray.models.cascade import Screen
from fraudray.models.clst import Clst, Lstm
from fraudray.models.contract import Model
from fraudray.models.families import Families
from fraudray.models.gan_bert import GanBert
from fraudray.models.lightgbm import LightGBM
from fraudray.models.logistic import Logistic
from fraudray.models.mlp import Mlp
from fraudray.models.ngboost import NGBoost
from fraudray.models.sklearn_trees import AdaBoost, DecisionTree, RandomForest
from fraudray.models.subsampled import RowLimited
from fraudray.models.svm import Svm, SvmEnsemble
from fraudray.models.tabnet import TabNet
from fraudray.models.xgb_lstm import XgbLstm
from fraudray.models.xgboost import XGBoost

_KINDS: list[type[Model]] = [LightGBM, XGBoost, Logistic, Svm, SvmEnsemble, DecisionTree, RandomForest, AdaBoost]
_KINDS += [NGBoost, Mlp, TabNet, Lstm, Clst, XgbLstm, GanBert, Attention]
MODELS = Families(_KINDS)
DEFAULT_MODEL = "lightgbm"
_VOTE = "vote"  # the one parameter that is of no member


def configure(model: str, settings: Mapping[str, Any], cascade: bool = False) -> list[Model]:
    """The members of `A+B` or, with weights, `A:2+B:1`; and last the screen of a cascade.

    Of two settings that reach one parameter, the longer key wins.
    """
    kinds, weights = _kinds(model, cascade), voters_of(model)
    parameters = _parameters(kinds)
    chosen: dict[str, Any] = {name: {"weight": weights.get(name, 1)} for name in kinds}
    for key in sorted(settings, key=lambda key: key.count(".")):
        takers = [name for name in parameters if is_reached(name, key)]
        if not takers:
            known = {".".join(name.split(".")[-key.count(".") - 1 :]) for name in parameters}
            raise FraudrayError(f"{model} has no parameter '{key}'; {suggestion(key, known)}")
        for *owners, parameter in (name.split(".") for name in takers):
            values = chosen
            for owner in owners:
                values = values.setdefault(owner, {})
            values[parameter] = settings[key]
    joining = {_VOTE: chosen[_VOTE]} if _VOTE in chosen else {}
    if joining.get(_VOTE) == "learnt" and set(weights.values()) != {1}:
        raise FraudrayError(f"With vote=learnt the held-out rows choose the weights. Leave them out of {model}.")
    try:
        return [kind.model_validate(chosen[name] | joining) for name, kind in kinds.items()]
    except ValidationError as error:
        raise FraudrayError(f"Bad --set value: {explain_invalid(error, ())}.") from None


def is_reached(parameter: str, key: str) -> bool:
    """Whether a parameter's dotted name ends with a setting's key. A screen takes only its full names, and the seed."""
    return f".{parameter}".endswith(f".{key}") and (
        not parameter.startswith(f"{Screen.name}.") or key in (parameter, "seed")
    )


def settings_of(members: Sequence[Model]) -> dict[str, Any]:
    """The settings from which `configure` makes these members again."""
    settings = dict(_flat({member.name: member.model_dump(mode="json", exclude_unset=True) for member in members}))
    return settings | ({_VOTE: members[0].vote} if _VOTE in members[0].model_fields_set else {})


def changed_from_defaults(members: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """As settings, those of a manifest's parameters that are not the defaults."""
    defaults = _parameters({name: Screen if name == Screen.name else MODELS[name] for name in members})
    return {name: value for name, value in _flat(members) if defaults.get(name, value) != value}


def parameters_named(model: str, key: str) -> dict[str, Any]:
    """The parameters that `--set KEY=...` would reach, by their full names, with their defaults."""
    parameters = _parameters(_kinds(model, cascade=False))
    return {name: default for name, default in parameters.items() if is_reached(name, key)}


def voters_of(model: str) -> dict[str, float]:
    """Each member's name, with its weight."""
    voters = {}
    for member in model.lower().replace(" ", "").replace("_", "-").split("+"):
        name, colon, weight = member.partition(":")
        if name not in list(MODELS):
            raise FraudrayError(f"There is no model '{name}'; {suggestion(name, MODELS)}")
        if name in voters:
            raise FraudrayError(f"'{name}' is in the vote twice.")
        if colon and not (re.fullmatch(r"\d{0,9}\.?\d{1,9}", weight) and float(weight)):
            raise FraudrayError(f"The weight in '{member}' must be a number above 0, as in lightgbm:2+xgboost:1.")
        voters[name] = float(weight or 1)
    return voters


def _parameters(kinds: Mapping[str, type[Model]]) -> dict[str, Any]:
    own = {f"{name}.{key}": value for name, kind in kinds.items() for key, value in _flat(kind().model_dump())}
    return own | {_VOTE: Model.model_fields[_VOTE].default}


def _kinds(model: str, cascade: bool) -> dict[str, type[Model]]:
    kinds = {name: MODELS[name] for name in voters_of(model)}
    if cascade and not any(kind.is_neural for kind in kinds.values()):
        raise FraudrayError(f"--cascade puts a forest before a neural model, and {model} is none. Leave it out.")
    return kinds | {Screen.name: Screen} if cascade else kinds


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def training_extras(model: Model) -> list[str]:
    sampling = [extra for family in model.families for extra in family.sampling_extras]
    return [*model.extras, *model.fitting_extras, *sampling]


def describe_models() -> dict[str, tuple[str, dict[str, Any]]]:
    """List the models that `train` can fit.

    Returns
    -------
    dict
        For each model's name, its summary, and the parameters that `settings` can change with their defaults.

    Examples
    --------
    >>> summary, defaults = fraudray.describe_models()["lightgbm"]
    >>> defaults["num_leaves"]
    31
    """
    described: dict[str, tuple[str, dict[str, Any]]] = {}
    for name in MODELS:
        try:
            kind = MODELS[name]
        except FraudrayError as error:  # another package's, and broken
            described[name] = (str(error), {})
            continue
        extras = ",".join(training_extras(kind()))
        limit = "; learns from max_rows rows at most, frauds first" if issubclass(kind, RowLimited) else ""
        described[name] = (
            kind.summary + limit + (f" (extras: {extras})" if extras else ""),
            dict(_flat(kind().model_dump())),
        )
    return described
