"""Families that are fitted twice: without the latest rows, to choose and calibrate, and then with them."""

import json
import math

from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Family, Fitted, Trainer

_SHORTEST_BOOSTING = 10  # trees times the learning rate


def fewest_trees(trees: int, learning_rate: float) -> int:
    """How many trees a booster keeps, whatever the held-out rows say.

    If a new kind of fraud began among those rows, their loss rises from the first tree. The refit needs more.
    And a few dozen held-out frauds stop the boosting by chance.
    """
    return min(trees, math.ceil(_SHORTEST_BOOSTING / learning_rate))


class Refitted(Family):
    """A family whose published weights have learnt from the held-out rows too, since fraud drifts."""

    refit: bool = True

    def train(self, trainer: Trainer) -> Fitted:
        """The second fit's weights, with the first fit's margins: only that one has not seen the held-out rows."""
        first = trainer.fit(self)
        if not self.refit:
            return first
        chosen = {name: content for name, content in first.files.items() if name in (ADAPTED_FILE, CHOICE_FILE)}
        settled = self.model_copy(update=json.loads(chosen.get(ADAPTED_FILE, "{}")))
        return Fitted(trainer.fit(settled, "with held-out").files | chosen, first.margins)
