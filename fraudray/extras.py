"""Optional packages, and the extra that installs each."""

from collections.abc import Iterable
from importlib.util import find_spec

from fraudray.errors import FraudrayError

_PACKAGES = {
    "deep": ("torch", "safetensors"),
    "bert": ("transformers",),
    "sampling": ("imblearn",),
    "ctgan": ("ctgan",),
    "delta": ("deltalake", "pyroaring"),
    "iceberg": ("pyiceberg",),
    "mlflow": ("mlflow",),
    "ngboost": ("ngboost",),
    "tabnet": ("pytorch_tabnet",),
}


def require_extras(extras: Iterable[str], needed_by: str) -> None:
    missing = sorted({extra for extra in extras if not all(map(find_spec, _PACKAGES[extra]))})
    if missing:
        licence = " The ctgan package is under the Business Source License." if "ctgan" in missing else ""
        raise FraudrayError(
            f"{needed_by} needs packages that are not installed. In fraudray's folder, and on every node, run: "
            f"pip install '.[{','.join(missing)}]'{licence}"
        )
