"""The release number, which manifests record, and a digest that tells copies of one release apart."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.3.0"
PACKAGE = Path(__file__).parent
_SOURCES = (".py", ".yaml", ".html")


@cache
def code_digest() -> str:
    """The same for two copies of the package with the same source, wherever they are."""
    digest = hashlib.sha256()
    for file in sorted(file for file in PACKAGE.rglob("*") if file.suffix in _SOURCES):
        digest.update(b"%s\0%s\0" % (bytes(file.relative_to(PACKAGE)), file.read_bytes()))
    return digest.hexdigest()[:32]
