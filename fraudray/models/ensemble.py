"""A model's members as one: their vote, behind a screen if there is one."""

import json
from collections.abc import Sequence

from fraudray.models.cascade import Cascade, Screen, fit_cascade
from fraudray.models.contract import BatchPredictor, Files, Fitted, Model, Trainer, json_file, under, within
from fraudray.models.registry import MODELS
from fraudray.models.vote import SoftVote, vote

WEIGHTS_FILE = "vote.json"


def train_members(members: Sequence[Model], trainer: Trainer) -> Fitted:
    voters = {member.name: member.train(trainer) for member in members if not isinstance(member, Screen)}
    files = {name: content for voter, fitted in voters.items() for name, content in under(voter, fitted.files).items()}
    weights = {member.name: member.weight for member in members if member.name in voters}
    if set(weights.values()) != {1}:
        files[WEIGHTS_FILE] = json_file(weights)
    voted = Fitted(files, vote([fitted.margins for fitted in voters.values()], list(weights.values())))
    if isinstance(screen := members[-1], Screen):
        return fit_cascade(screen, screen.train(trainer), voted, trainer.labels, trainer.weights)
    return voted


def load_predictor(members: Sequence[str], files: Files) -> BatchPredictor:
    """`files` holds each member's weights under `MEMBER/`."""
    voters, weights = [name for name in members if name != Screen.name], json.loads(files.get(WEIGHTS_FILE, "{}"))
    voted = SoftVote([MODELS[name].load(within(name, files)) for name in voters], [weights.get(n, 1) for n in voters])
    return Cascade.load(voted, files) if Screen.name in members else voted
