"""What only Python callers give: tables in place of files, and no `out`. Both become paths before a verb runs."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from fraudray.data.storage.location import Location
from fraudray.data.storage.locks import locked
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import FraudrayError
from fraudray.results import Result
from fraudray.runtime.resources import is_one_node
from fraudray.runtime.session import ray_session

_TABLES = ".fraudray-tables-"


@dataclass(frozen=True)
class WrittenTable:
    """A caller's table, and the files that stood for it during a call."""

    table: Any = field(repr=False)
    folder: Location
    rows: dict[str, int]  # of each file, in the table's order


def temporary_out() -> str:
    """A place for a result that lasts until Python exits, since its path may be in use after its object has gone."""
    parent = tempfile.mkdtemp(prefix="fraudray-")
    atexit.register(shutil.rmtree, parent, ignore_errors=True)
    return str(Path(parent, "result"))


@contextmanager
def tables_as_files(arguments: dict[str, Any], names: Sequence[str], uses_ray: bool) -> Iterator[dict[str, list[Any]]]:
    """Replace the tables in the `arguments` of these `names` by files, which are deleted as the block ends.

    It yields the paths and the `WrittenTable`s that each of those arguments held.
    """
    given = {name: [_part_for(name, item) for item in _items(name, arguments.get(name))] for name in names}
    if "scores" in arguments:
        arguments["scores"] = _only_scores(arguments["scores"], given["data"])
    tables = [item for items in given.values() for item in items if not _is_path(item)]
    with ExitStack() as stack:
        folder = stack.enter_context(_tables_folder(arguments, tables, uses_ray)) if tables else None
        written: dict[int, WrittenTable] = {}  # a table that is given twice is one file, as a path would be
        for name, items in given.items():
            for number, item in enumerate(items):
                if folder and not _is_path(item):
                    if id(item) not in written:
                        written[id(item)] = _written(item, folder / f"{name}-{number:03}")
                    items[number] = written[id(item)]
            if items:
                arguments[name] = [item.folder if isinstance(item, WrittenTable) else item for item in items]
        try:
            yield given
        except FraudrayError as error:
            for written_table in written.values():
                for path in (*written_table.rows, str(written_table.folder)):
                    error.args = (
                        str(error).replace(path, f"the table in {written_table.folder.name.partition('-')[0]}="),
                    )
            raise


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike | Location)


def _part_for(name: str, item: Any) -> Any:
    """The item, or the folder inside a result that serves the argument of this name."""
    part = (item._noted("parts") or {}).get(name) if isinstance(item, Result) else None
    return Location.parse(item) / part if part else item


def _items(name: str, value: Any) -> list[Any]:
    """The paths and tables of an argument that holds one or several."""
    if value is None or _is_path(value):
        return [] if value is None else [value]
    if isinstance(value, list | tuple) and all(map(_is_path, value)):
        return list(value)
    from fraudray.runtime.tables import is_table  # which imports pandas

    items = [value] if is_table(value) or isinstance(value, dict) or not isinstance(value, Iterable) else list(value)
    if not all(_is_path(item) or is_table(item) for item in items):
        raise FraudrayError(
            f"{name}= takes paths, tables of pandas, Polars or Arrow, and Ray datasets, or a list of those. "
            f"It cannot take this {type(value).__name__}."
        )
    return items


def _only_scores(scores: Any, data: list[Any]) -> Any:
    """Refuse a table of scores. Add to `data` the tables that results were scored from, whose files have gone."""
    items = _items("scores", scores)
    if not all(map(_is_path, items)):
        raise FraudrayError(
            "A table of scores does not say which model and spec made it. Give the result of `score` itself, or its "
            "folder. To compare with scores of your own, give their table as champion=."
        )
    for given in (item._noted("given") or {} for item in items if isinstance(item, Result)):
        data += [
            written_table.table
            for written_table in given.get("data", []) + given.get("history", [])
            if isinstance(written_table, WrittenTable)
        ]
    return scores if _is_path(scores) else items


def _written(table: Any, folder: Location) -> WrittenTable:
    import pandas as pd

    from fraudray.runtime.tables import write_table

    try:
        rows = write_table(table, folder)
    except OSError as error:
        raise FraudrayError(f"Cannot write a table to {folder}: {error}. Set TMPDIR to another folder.") from None
    # The result keeps the table, to which the caller is likely to add a column of scores.
    return WrittenTable(table.copy(deep=False) if isinstance(table, pd.DataFrame) else table, folder, rows)


@contextmanager
def _tables_folder(arguments: dict[str, Any], tables: Sequence[Any], uses_ray: bool) -> Iterator[Location]:
    """A folder on this machine's own disk; or on several nodes, one in `scratch` or beside `out`."""
    from fraudray.runtime.tables import is_dataset

    with ExitStack() as stack:
        if uses_ray := uses_ray or any(map(is_dataset, tables)):
            stack.enter_context(ray_session(arguments.get("address"), arguments.get("verbose", False)))
        out, scratch = arguments.get("out"), arguments.get("scratch")
        if uses_ray and (out or scratch) and not is_one_node():
            parent = Location.parse(scratch) if scratch else Location.parse(arguments["out"]).parent
            # Named after the output, so that a rerun deletes what a killed one left.
            folder = parent / (_TABLES + digest_of(str(Location.parse(out)) if out else uuid4().hex)[:10])
        else:
            _delete_abandoned()
            folder = Location.parse(tempfile.gettempdir()) / (_TABLES + uuid4().hex[:10])
        stack.enter_context(locked(folder))
        folder.remove()
        stack.callback(replace(folder, hurried=True).remove)
        if folder.is_local:
            Path(folder.path).mkdir(mode=0o700)  # it holds card numbers
        yield folder


def _delete_abandoned() -> None:
    """Delete the tables of calls that were killed. A call that is running holds its folder's lock."""
    for left in map(Location.parse, Path(tempfile.gettempdir()).glob(f"{_TABLES}*")):
        with suppress(OSError, FraudrayError), locked(left):
            left.remove()
