"""Where a scoring run shuffles its rows."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from uuid import uuid4

from fraudray.arguments import PathArg
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import Staging, digest_of
from fraudray.errors import FraudrayError
from fraudray.runtime.resources import is_one_node


@contextmanager
def scratch_folder(staging: Staging, chosen: PathArg | None) -> Iterator[Location]:
    """A folder in `--scratch`, or else beside `--out`. One node that writes to an object store uses its own disk."""
    if chosen is None and (staging.out.is_local or not is_one_node()):
        yield staging.scratch / "rows"
        return
    # Named after the output, whose lock this run holds, so that it can delete what a killed attempt left.
    root = Location.parse(chosen or tempfile.gettempdir()) / f".fraudray-{digest_of(str(staging.out))}"
    try:
        root.remove()
        (root / "claimed").write_bytes(b"")
    except OSError as error:
        raise FraudrayError(f"Cannot write in {root.parent}: {error}. Name another folder with --scratch.") from None
    try:
        yield root / uuid4().hex
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise FraudrayError(f"A disk is full. If it is that of {root.parent}, name another with --scratch.") from None
    finally:
        with suppress(OSError, FraudrayError):
            replace(root, hurried=True).remove()
