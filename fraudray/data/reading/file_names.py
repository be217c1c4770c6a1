"""Which of a folder's files are data, by their names and by the side files that writers leave."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from fraudray.data.storage.location import Location

UNFINISHED_OUTPUT = "_temporary"
_CODEC = r"(\.(gz|gzip|bz2|zst|zstd|lz4))"
_DATA = re.compile(rf"[^.]*|.*\.(parquet|parq|pq|(csv|tsv|psv|jsonl|ndjson){_CODEC}?)", re.IGNORECASE)
_MAYBE_DATA = re.compile(rf".*\.(json|txt){_CODEC}?|[^.]*{_CODEC}", re.IGNORECASE)
_UNREADABLE = re.compile(
    rf".*\.(orc|avro|(parquet|csv|tsv|psv|jsonl|ndjson){_CODEC}?\.(zip|xz|7z|snappy|lzo|br|deflate|gpg|pgp))",
    re.IGNORECASE,
)
_PART = re.compile(
    r"part-([mr]-)?\d{5}.*"  # Spark, Databricks and Hadoop
    r"|\d{6}_\d+.*"  # Hive
    r"|\d{8}_\d{6}_\d{5}_\w{5}[_-].*"  # Athena
    r"|.*\d{4}_part_\d+.*"  # Redshift
    r"|.*(?<!\d)_\d{1,3}_\d{1,3}_\d{1,3}\..*"  # Snowflake
    r"|.*0{6}\d{6}(\..*)?"  # BigQuery
)
_REVIEW = re.compile(r"_review.*\.(csv|tsv|txt|xlsx?|ods|numbers)", re.IGNORECASE)
_SIDE_FILE = re.compile(
    r"_SUCCESS|_(committed|started)_.*|_(common_)?metadata|.*_\$folder\$|.*\.(crc|metadata|manifest)"
    r"|[^.]*manifest|.*-manifest\.csv|(.*[._-])?(manifest|metadata|schema)\.json|readme(\.txt)?",
    re.IGNORECASE,
)


def is_part(name: str) -> bool:
    """Whether a file is named like one part of an export. A part may be empty, when its task had no rows."""
    return bool(_PART.fullmatch(name))


def is_side_file(name: str) -> bool:
    """Whether a file describes an export, as a manifest or a checksum does."""
    return bool(_SIDE_FILE.fullmatch(name))


def is_hidden(path: str) -> bool:
    """Whether Spark would skip this path, as that of a marker, a checksum or work in progress."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.split("/"))


def review_files(paths: Collection[str]) -> set[str]:
    """The paths that are named like a run's `_review.csv`, though that is hidden, less workbooks beside their CSV."""
    parts = {path: path.rpartition("/") for path in paths}
    reviews = {path for path, (folder, _, name) in parts.items() if _REVIEW.fullmatch(name) and not is_hidden(folder)}
    as_text = {_stem(path) for path in reviews if path.lower().endswith((".csv", ".tsv", ".txt"))}
    return {path for path in reviews if path.lower().endswith((".csv", ".tsv", ".txt")) or _stem(path) not in as_text}


def named_like_data(paths: Collection[str]) -> set[str]:
    """The data files among those of one folder.

    Notes and settings end in `.txt` and `.json` too. Such files count if they are parts, or if there is no other data.
    """
    names = {path: path.rpartition("/")[2] for path in paths}
    possible = {path for path, name in names.items() if _MAYBE_DATA.fullmatch(name)}
    certain = {path for path, name in names.items() if _DATA.fullmatch(name) or (path in possible and is_part(name))}
    return certain or possible


def perhaps_data(paths: Collection[str], data: Collection[str]) -> list[list[str]]:
    """The `.txt` and `.json` files that are no copies of the `data` beside them, grouped by their names less digits."""
    stems, alike = {_stem(path) for path in data}, defaultdict(list)
    for path in paths:
        if _MAYBE_DATA.fullmatch(name := path.rpartition("/")[2]) and _stem(path) not in stems:
            alike[re.sub(r"\d+", "", name)].append(path)
    return list(alike.values())


def unreadable_data(paths: Collection[str], readable: Collection[str]) -> list[str]:
    """Those of a folder's files that hold rows in a form that cannot be read, with no readable copy beside them."""
    stems = {_stem(path) for path in readable}
    return [path for path in paths if _UNREADABLE.fullmatch(path) and _stem(path) not in stems]


def _stem(path: str) -> str:
    return re.sub(r"(\.[a-zA-Z]\w*|\.7z)+$", "", path)


def uncommitted(folder: Location, paths: Collection[str]) -> set[str]:
    """Those of a folder's files that Databricks' markers show to be unfinished, or replaced by a later write."""
    markers: defaultdict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        if marker := re.fullmatch(r"(|.*/)_(started|committed)_(\d+)", path):
            markers[marker[1]][marker[2]].append(marker[3])
    unfinished, replaced = set(), set()
    for parent, writes in markers.items():
        unfinished |= {(parent, write) for write in writes["started"] if write not in writes["committed"]}
        for write in writes["committed"]:
            with suppress(json.JSONDecodeError):  # it is still being written
                removed = (folder / f"{parent}_committed_{write}").read_json().get("removed", ())
                replaced |= {parent + name for name in removed}
    parts = (re.fullmatch(r"(|.*/)[^/]*-tid-(\d+)-[^/]*", path) for path in paths if unfinished)
    return replaced | {part[0] for part in parts if part and part.groups() in unfinished}
