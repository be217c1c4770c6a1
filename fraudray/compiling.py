"""How fraudray compiles its functions."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba, cached on disk. No fast-math: results must not depend on how a loop is vectorised."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # a read-only container has nowhere to keep the cache
        return numba.njit(function, nogil=True, error_model="numpy")


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a part of one compiled function, which Numba would otherwise optimise twice."""
    return numba.njit(function, inline="always", error_model="numpy")


def read_only(values: np.ndarray) -> np.ndarray:
    """One compiled signature, whoever owns the memory."""
    values = values.view()
    values.flags.writeable = False
    return values
