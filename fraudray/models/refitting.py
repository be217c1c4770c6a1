"""Families that are fitted twice: without the latest rows, to choose and calibrate, and then with them."""

import json

from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Family, Fitted, Trainer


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
