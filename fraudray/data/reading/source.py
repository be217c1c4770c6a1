"""From listed files to sources: each file's format is recognised, and its header read."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from fraudray.config.specs import Spec, built_in_specs, normalize_name
from fraudray.data.reading.folders import folder_values, is_calendar, private_columns
from fraudray.data.reading.formats.base import Identity, Source, explain_read_errors
from fraudray.data.reading.formats.csv import CsvSource
from fraudray.data.reading.formats.json_lines import JsonLinesSource, is_json, share_keys
from fraudray.data.reading.formats.parquet import ParquetSource
from fraudray.data.reading.formats.table_file import TableSource
from fraudray.data.reading.formats.text import sample_text
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.tables.snapshot import TableFile
from fraudray.data.storage.overlap import overlapped, reading_ahead
from fraudray.errors import FraudrayError

_DIGEST_BYTES = 1 << 14
_FOOTER_BYTES = 1 << 16  # which Arrow reads first of a Parquet file


def inspect(file: Listed, spec: Spec | None = None) -> Source:
    """A file as a source of its own format. Without a spec, a CSV header is sought by the built-in specs' columns."""
    file = replace(file, private_columns=private_columns(spec)) if spec else file

    def recognise(stream: pa.NativeFile) -> Source:
        head = stream.read(_DIGEST_BYTES)
        tail = stream.read_at(len(head), max(file.size - _DIGEST_BYTES, 0)) if head else b""
        identity = _identify(file, head + tail)
        if isinstance(file, TableFile):
            return TableSource.of(file, identity, stream, spec)
        if head.startswith(b"PAR1") or file.location.name.lower().endswith((".parquet", ".parq", ".pq")):
            return ParquetSource.inspect(identity, stream, spec)
        sample = sample_text(file, stream, spec.encoding if spec else "utf-8")
        return (
            JsonLinesSource.inspect(identity, sample) if is_json(sample) else CsvSource.inspect(identity, sample, spec)
        )

    def from_ends(stream: pa.NativeFile) -> Source:
        with reading_ahead(stream, [(0, _DIGEST_BYTES), (file.size - _FOOTER_BYTES, file.size)]) as fetched:
            return recognise(fetched)

    with explain_read_errors(file):
        return _with_folder_columns(file.location.read(recognise if file.location.is_local else from_ends), spec)


def inspect_all(files: Iterable[Listed], spec: Spec) -> list[Source]:
    """The files as sources, in order. Several are inspected at once, since each mostly waits."""
    return share_keys(list(overlapped(lambda file: inspect(file, spec), files)), spec)


def with_empty_columns(source: Source, columns: Sequence[str]) -> Source:
    """The source with an empty column for each of these that it lacks."""
    present = source.find(columns)
    if not (missing := tuple(name for name in columns if name not in present)):
        return source
    constants = {**source.constants, **dict.fromkeys(missing, pa.scalar(None, pa.string()))}
    types = source.types + (pa.string(),) * len(missing)
    return replace(source, unlisted=source.unlisted + missing, types=types, constants=constants)


def _identify(file: Listed, ends: bytes) -> Identity:
    """What identifies a file that has these first and last bytes."""
    name = str(file)
    if name != str(file.location):
        # A hash of the path alone could be undone by trying every card. No manifest has the file's bytes.
        name += "#" + hashlib.sha256(str(file.location).encode(errors="replace") + ends).hexdigest()[:12]
    return Identity(
        location=file.location,
        size=file.size,
        modified_ns=file.modified_ns,
        private_columns=file.private_columns,
        name=name,
        digest=hashlib.sha256(ends).hexdigest()[:32],
    )


def _with_folder_columns(source: Source, spec: Spec | None) -> Source:
    """The source with the columns that only its folders name. A table's own metadata gives its partitions."""
    constants = dict(source.constants)
    if not isinstance(source, TableSource):
        stored = set(map(normalize_name, source.header))
        values = folder_values(source.location.path).items()
        constants = {
            name: pa.scalar(value, pa.string()) for name, value in values if normalize_name(name) not in stored
        }
        source = replace(
            source,
            header=source.header + tuple(name for name in constants if not is_calendar(name)),
            unlisted=tuple(filter(is_calendar, constants)),
            types=source.types + (pa.string(),) * len(constants),
            constants=constants,
        )
    wanted = set(map(normalize_name, spec.input_columns if spec else ()))
    if used := [value.as_py() for name, value in constants.items() if normalize_name(name) in wanted]:
        # Equal bytes in two folders are different rows. The plain digest is the key that hides these values.
        source = replace(source, digest=hashlib.sha256(f"{source.digest}{used}".encode()).hexdigest()[:32])
    return source


def detect_spec(files: Sequence[Listed]) -> Spec:
    """The built-in spec whose columns the data has."""
    specs = built_in_specs().values()
    for file in files:
        source = inspect(file)
        if any(source.group_rows):
            break
    closest = max(specs, key=lambda spec: len(source.find(spec.input_columns)) / len(spec.input_columns))
    advice = "Describe your columns in a YAML file (`fraudray init` proposes one) and pass it with --spec."
    if len(source.find(closest.input_columns)) * 2 <= len(closest.input_columns):
        raise FraudrayError(f"The columns of {source} match no built-in spec. {advice}")
    source.require(closest.input_columns, f"The built-in spec '{closest.name}' is closest and needs it. {advice}")
    return closest
