"""The challenger of `--shadow`. Whatever goes wrong with it is recorded, and never raised."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fraudray.arguments import PathArg
from fraudray.config.options.scoring import BackfillOptions, ScoringOptions
from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.models.bundle import Bundle
from fraudray.models.tracking.registry import SCHEME, open_model
from fraudray.scoring.shadowing.time_limit import SECONDS_A_PARTITION

SHADOW_SCORE = "shadow_score"
_NOT_READ_BY = {"name", "label_maturity", "weight", "recorded_formats"}  # the keys of a spec that change no feature


@dataclass(frozen=True)
class Shadow:
    """A shadow model, with its scores or its error so far."""

    bundle: Bundle | None  # None if it could not be loaded
    error: str | None = None
    reference: PathArg = ""  # its folder, or the very version that an alias stood for
    own_run: tuple[np.ndarray, np.ndarray] | None = None  # rising row addresses and their scores, if it ran by itself
    time_limit: float = SECONDS_A_PARTITION

    @classmethod
    def load(cls, options: ScoringOptions) -> Self | None:
        if options.shadow is None:
            return None
        try:
            bundle, registered = open_model(options.shadow, stays=isinstance(options, BackfillOptions))
            reference = f"{SCHEME}{registered.name}/{registered.version}" if registered else options.shadow
            return cls(bundle.reading_with(options.settings or {}, options.lookups), reference=reference)
        except Exception as error:
            return cls(None, described(error))

    @property
    def model_id(self) -> str | None:
        return self.bundle.id if self.bundle else None

    def failed(self, error: Exception) -> Self:
        return replace(self, error=described(error))

    def can_share_features(self, served: FeatureSet) -> bool:
        """Whether it can score in the tasks of a model with these features. A network needs actors of its own."""
        if not self.bundle or self.bundle.is_neural:
            return False
        features = self.bundle.manifest.features
        if features.rarities and served.rarities and features.rarities != served.rarities:
            return False  # their look-alikes have the same names, and other values
        own, spec = features.spec, served.spec
        formats = spec.recorded_formats
        is_read_alike = all(
            formats.get(column, recorded) == recorded for column, recorded in own.recorded_formats.items()
        )
        return is_read_alike and own.model_dump(exclude=_NOT_READ_BY) == spec.model_dump(exclude=_NOT_READ_BY)


def described(error: Exception) -> str:
    """An error as one line that is fit for the manifest."""
    text = str(error) if isinstance(error, FraudrayError) else f"{type(error).__name__}: {error}"
    return without_secrets(text.strip().partition("\n")[0])
