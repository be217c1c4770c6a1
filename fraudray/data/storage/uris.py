"""The absolute URIs that table formats record, as the paths that Arrow's filesystems take."""

_ALIASES = {"file": "", "s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss", "wasb": "abfss", "wasbs": "abfss"}


def store_of(scheme: str) -> str:
    """One name for all the schemes of a kind of storage. It is empty for a local disk."""
    return _ALIASES.get(scheme, scheme)


def store_and_path(uri: str) -> tuple[str, str]:
    """The kind of storage that a URI or absolute path is on, and its path there."""
    scheme, is_uri, rest = uri.partition("://")
    if not is_uri:
        return "", uri.removeprefix("file:")
    store, (host, slash, path) = store_of(scheme), rest.partition("/")
    if store in ("", "hdfs", "viewfs"):
        return store, slash + path
    return store, host.partition("@")[0] + slash + path  # Azure's host is container@account
