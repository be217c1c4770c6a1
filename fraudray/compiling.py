"""How fraudray compiles its functions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from numba.core.caching import UserWideCacheLocator

from fraudray.version import PACKAGE, code_digest


class ShippedCodeLocator(UserWideCacheLocator):
    """Where a node keeps the compiled code of a copy that Ray has unpacked, by its content and not by its path.

    The path is new for each cluster, and whenever any file of a job's working folder has changed.
    """

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        folder = Path(f"fraudray-{code_digest()}", Path(py_file).parent.relative_to(PACKAGE))
        return str(Path(numba.config.CACHE_DIR).absolute() / folder if numba.config.CACHE_DIR else folder)

    def get_source_stamp(self) -> str:
        return code_digest()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba, cached on disk. No fast-math: results must not depend on how a loop is vectorised."""
    is_shipped = {"working_dir_files", "py_modules_files"} & set(PACKAGE.parts)
    locators = f"{__name__}.ShippedCodeLocator,InTreeCacheLocator" if is_shipped else ""
    try:
        with patch.object(numba.config, "CACHE_LOCATOR_CLASSES", numba.config.CACHE_LOCATOR_CLASSES or locators):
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
