"""A model's members as one: their vote, behind a screen if there is one."""

import json
from collections.abc import Iterable, Mapping, Sequence

from fraudray.models.cascade import CASCADE_FILE, Cascade, Screen, fit_cascade
from fraudray.models.contract import BatchPredictor, Files, Fitted, Model, Trainer, json_file, under, within
from fraudray.models.learnt_vote import LearntVote, learn_weights, weighted_sum
from fraudray.models.registry import MODELS
from fraudray.models.vote import SoftVote, vote

WEIGHTS_FILE, _LEARNT_FILE = "vote.json", "learnt_vote.json"


def train_members(members: Sequence[Model], trainer: Trainer) -> Fitted:
    voters = [member for member in members if not isinstance(member, Screen)]
    fits = {voter.name: voter.train(trainer) for voter in voters}
    is_learnt = len(voters) > 1 and voters[0].vote == "learnt"
    voted = _learnt_vote(voters, fits, trainer) if is_learnt else _mean_vote(voters, fits)
    kept = kept_members(fits, voted.files)
    if isinstance(screen := members[-1], Screen) and any(MODELS[name].is_neural for name in kept):
        return fit_cascade(screen, screen.train(trainer), voted, trainer.labels, trainer.weights)
    return voted


def _mean_vote(voters: Sequence[Model], fits: Mapping[str, Fitted]) -> Fitted:
    weights = {voter.name: voter.weight for voter in voters}
    files = _files_of(fits, weights) | ({} if set(weights.values()) == {1} else {WEIGHTS_FILE: json_file(weights)})
    return Fitted(files, vote([fitted.margins for fitted in fits.values()], list(weights.values())))


def _learnt_vote(voters: Sequence[Model], fits: Mapping[str, Fitted], trainer: Trainer) -> Fitted:
    by_cost = sorted(voters, key=lambda voter: (voter.is_neural, not voter.is_exact))
    margins = {voter.name: fits[voter.name].margins for voter in by_cost}
    weights, intercept = learn_weights(margins, trainer.labels, trainer.weights)
    record = {"weights": {name: weights.get(name, 0) for name in fits}, "intercept": intercept}
    joined = weighted_sum([margins[name] for name in weights], list(weights.values()), intercept)
    return Fitted(_files_of(fits, weights) | {_LEARNT_FILE: json_file(record)}, joined)


def _files_of(fits: Mapping[str, Fitted], names: Iterable[str]) -> Files:
    return {path: content for name in names for path, content in under(name, fits[name].files).items()}


def learnt_weights(files: Files) -> dict[str, float]:
    """Each member's weight in a learnt vote, which is 0 if it was dropped. Empty for any other model."""
    return dict(json.loads(files[_LEARNT_FILE])["weights"]) if _LEARNT_FILE in files else {}


def kept_members(members: Iterable[str], files: Files) -> list[str]:
    """Those that score. A learnt vote may have dropped some, and with its last network the screen."""
    weights = learnt_weights(files) | {Screen.name: CASCADE_FILE in files}
    return [name for name in members if weights.get(name, 1)]


def load_predictor(members: Sequence[str], files: Files) -> BatchPredictor:
    """`files` holds each member's weights under `MEMBER/`."""
    kept = kept_members(members, files)
    voters = {name: MODELS[name].load(within(name, files)) for name in kept if name != Screen.name}
    weights = learnt_weights(files) or json.loads(files.get(WEIGHTS_FILE, "{}"))
    weighted = list(voters.values()), [weights.get(name, 1) for name in voters]
    voted = (
        LearntVote(*weighted, json.loads(files[_LEARNT_FILE])["intercept"])
        if _LEARNT_FILE in files
        else SoftVote(*weighted)
    )
    return Cascade.load(voted, files) if Screen.name in kept else voted
