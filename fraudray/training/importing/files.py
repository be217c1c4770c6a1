"""Recognising a model file by its content, and reading the categories that it may lack."""

import re
from typing import Any

import yaml

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.training.importing.lightgbm_file import read_lightgbm
from fraudray.training.importing.team_model import TeamModel, UnreproducibleError
from fraudray.training.importing.xgboost_file import read_xgboost

_SAVE = "Write it with model.booster_.save_model('model.txt') in LightGBM, or model.save_model('model.json') in XGBoost"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n|\(d?p\d")
_COMPRESSED = re.compile(rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ|\x5d\x00\x00|\x04\x22\x4d\x18|PK\x03\x04")


def read_file(file: Location) -> bytes:
    """The content of a file that the user named."""
    try:
        return file.read_bytes()
    except OSError as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
        raise FraudrayError(f"Cannot read {file}: {cause}.") from None


def read_model(content: bytes, rounds: int | None, missing: float | None) -> TeamModel:
    """The model in a LightGBM or XGBoost file."""
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if _PICKLE.match(content):
        raise UnreproducibleError(f"it is a pickle, and loading one runs whatever code it holds. {_SAVE}")
    if _COMPRESSED.match(content):
        raise UnreproducibleError(
            f"it is compressed, as a pickle from joblib may be. Unpack a model's own file. {_SAVE}"
        )
    try:
        if re.match(rb"tree\r?\n", content):
            if missing is not None:
                raise UnreproducibleError("it is LightGBM's, and --missing is for XGBoost. Leave that out")
            return _checked(read_lightgbm(content.decode().replace("\r\n", "\n"), rounds))
        if content.startswith(b"{") and b"learner" in content:
            return _checked(read_xgboost(content, rounds, missing))
    except (ValueError, KeyError, IndexError, TypeError):
        raise UnreproducibleError(f"the file is damaged. {_SAVE}") from None
    raise UnreproducibleError(
        f"it is not LightGBM's text, nor XGBoost's JSON or UBJSON. A dump or XGBoost's old binary will not do. {_SAVE}"
    )


def _checked(model: TeamModel) -> TeamModel:
    for tree in model.trees:
        for place, node in enumerate(tree):
            is_linked = place < min(node.left, node.right) and max(node.left, node.right) < len(tree)
            if node.feature >= len(model.features) or (node.feature >= 0 and not is_linked):
                raise ValueError("not a tree")
    if not model.splits():
        raise UnreproducibleError("none of its trees has a split, so every row would get the same score")
    return model


def read_categories(file: Location) -> Any:
    """The content of `--categories`. Its values stay text, so that NO is a country and 007 is not 7."""
    try:
        return yaml.load(read_file(file), yaml.BaseLoader)
    except yaml.YAMLError:
        raise FraudrayError(f"--categories {file} is not JSON or YAML. Write it as {{column: [values]}}.") from None
