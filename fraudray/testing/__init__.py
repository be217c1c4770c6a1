"""The tests that every model family must pass, for fraudray's own and for other packages'. They need no Ray."""

from fraudray.testing.contract import Case, ModelContract

__all__ = ["Case", "ModelContract"]
