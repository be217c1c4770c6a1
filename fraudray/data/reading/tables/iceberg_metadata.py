"""Finding an Iceberg table's current metadata: in its catalog, in a file that is named, or by its version hint."""

import gzip
import json
from contextlib import closing
from typing import Any

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ForbiddenError, NoSuchNamespaceError, NoSuchTableError, UnauthorizedError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.utils.config import Config

from fraudray.data.reading.tables.snapshot import ICEBERG_METADATA, first_line, table_name
from fraudray.data.storage.location import CATALOG_SCHEME, Location
from fraudray.data.storage.uris import store_and_path
from fraudray.errors import FraudrayError, RunError

_HINT = "version-hint.text"
_STORAGE_SETTINGS = {"s3": ("s3.", "client."), "gs": ("gcs.",), "abfss": ("adls.",), "hdfs": ("hdfs.",)}
_REFUSALS = NoSuchTableError, NoSuchNamespaceError, ForbiddenError, UnauthorizedError, ImportError, ValueError


def from_catalog(name: str) -> tuple[Location, TableMetadata]:
    """The folder and metadata of the table `iceberg://CATALOG/NAMESPACE.TABLE`."""
    catalog_name, _, identifier = name.removeprefix(CATALOG_SCHEME).partition("/")
    settings: dict[str, Any] = Config().get_catalog_config(catalog_name) or {}
    if not settings:
        raise FraudrayError(
            f"Cannot read {name}: pyiceberg has no catalog called '{catalog_name}'. Define it in .pyiceberg.yaml, or "
            f"in variables such as PYICEBERG_CATALOG__{catalog_name.upper()}__URI."
        )
    try:
        with closing(load_catalog(catalog_name, **{"init_catalog_tables": "false"} | settings)) as catalog:
            table = catalog.load_table(identifier)
    except Exception as error:  # each kind of catalog has errors of its own
        if "Unsupported field type: 'variant'" in str(error):
            raise FraudrayError(
                f"Cannot read {name}: pyiceberg cannot load a table with a variant column from its catalog. "
                "Name the metadata file that the catalog points to."
            ) from None
        is_refusal = isinstance(error, _REFUSALS) or type(error).__name__ == "NotInstalledError"
        kind = FraudrayError if is_refusal else RunError
        raise kind(f"Cannot load {name} from its catalog: {first_line(error)}") from None
    return _folder_of(table), table.metadata


def _folder_of(table: Table) -> Location:
    """A table's folder, with the keys and endpoint that the catalog or its configuration gives, if any."""
    uri, settings = table.location().rstrip("/"), table.io.properties
    store, path = store_and_path(uri)
    if not store:
        return Location.parse(path)
    if not any(key.startswith(_STORAGE_SETTINGS.get(store, ())) for key in settings):
        return Location.parse(f"{store}://{uri.partition('://')[2]}")
    scheme, host, _ = PyArrowFileIO.parse_location(uri)
    return Location(PyArrowFileIO(settings).fs_by_scheme(scheme, host), path, store)


def from_folder(root: Location, snapshot_id: int | None) -> TableMetadata:
    """Metadata that has a given snapshot. Without one, the current metadata, if the folder can show which that is."""
    folder = root / "metadata"
    files = folder.files(recursive=False)
    numbers = {name: int(parts[1]) for name in files if (parts := ICEBERG_METADATA.fullmatch(name))}
    newest_first = sorted(numbers, key=lambda name: (files[name].mtime_ns or 0, numbers[name]), reverse=True)
    if snapshot_id is not None:
        candidates = (read_metadata(folder / name) for name in newest_first)
        fitting = (metadata for metadata in candidates if metadata.snapshot_by_id(snapshot_id))
        return next(fitting, None) or read_metadata(folder / newest_first[0])
    if _HINT in files and (name := _hinted((folder / _HINT).read_bytes().decode().strip(), numbers)):
        return read_metadata(folder / name)
    raise FraudrayError(
        f"{table_name(root)} is an Iceberg table, and only its catalog knows which of its commits took effect. "
        f"Name it as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE, or name the metadata file that the catalog points to."
    )


def _hinted(hint: str, numbers: dict[str, int]) -> str | None:
    """The current metadata file, by a version hint. None if the folder's files do not bear the hint out."""
    if not hint.isdecimal():  # a file's name, which counts only while no later commit has been tried
        name = next((name for name in numbers if name in (hint, f"{hint}.metadata.json")), None)
        return name if name and sum(number >= numbers[name] for number in numbers.values()) == 1 else None
    if not all(name.startswith("v") for name in numbers):  # a catalog has taken the table over
        return None
    # Such a table commits by creating the next file, and updates the hint afterwards.
    by_number, version = {number: name for name, number in numbers.items()}, int(hint)
    while version + 1 in by_number:
        version += 1
    return by_number.get(version)


def read_metadata(file: Location) -> TableMetadata:
    """A metadata file, without its variant columns, which `pyiceberg` cannot parse."""
    content = file.read_bytes()
    text = (gzip.decompress(content) if ".gz" in file.name else content).decode()
    if '"variant"' in text:
        text = json.dumps(json.loads(text, object_hook=_without_variants))
    return TableMetadataUtil.parse_raw(text)


def _without_variants(node: dict[str, Any]) -> dict[str, Any] | str:
    """A part of the metadata, from the inside out. A list or map of variants counts as one."""
    if node.get("type") == "struct" and "fields" in node:
        return node | {"fields": [field for field in node["fields"] if field["type"] != "variant"]}
    holds_variants = node.get("type") in ("list", "map") and "variant" in (node.get("element"), node.get("value"))
    return "variant" if holds_variants else node
