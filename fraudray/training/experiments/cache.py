"""What a process keeps from one fit for the next: a fold's rows, and a library's bins of them."""

import time
from collections.abc import Callable, Hashable
from copy import deepcopy
from dataclasses import dataclass, field, is_dataclass
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")


@dataclass
class FitCache:
    """Keeps values until it is full, and evicts none.

    Trials go round the same folds, so evicting the oldest would drop each fold just before its next use.
    """

    capacity: int = 0  # bytes
    used: int = 0
    seconds_spared: float = 0
    _entries: dict[Hashable, tuple[Any, float]] = field(default_factory=dict)

    def get(self, key: Hashable, make: Callable[[], Value], size: int | None = None) -> Value:
        """The value that is kept under this key, or a new one. Without a `size`, its arrays are measured."""
        if key in self._entries:
            kept, seconds = self._entries[key]
            self.seconds_spared += seconds
            return kept
        started, value = time.monotonic(), make()
        size = _bytes_in(value) if size is None else size
        if self.used + size < self.capacity:
            self.used += size
            self._entries[key] = value, time.monotonic() - started
        return value

    def copy_of(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Like `get`, for arrays that a model is free to overwrite."""
        value = self.get(key, make)
        return deepcopy(value) if key in self._entries else value


def _bytes_in(value: Any) -> int:
    if is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        return sum(map(_bytes_in, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
