"""Trying again when an object store fails in passing.

Arrow's own retries last a second or two, and miss a small read whose error message overflows its buffer.
"""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from fraudray.data.storage.redaction import without_keys, without_secrets
from fraudray.errors import RunError

Result = TypeVar("Result")
RETRY_SECONDS = 30.0  # short enough for a lease to outlast it
HURRIED_SECONDS = 1.0
FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 8.0
# Arrow tells these from permanent failures only in words. An upload is gone if the answer to its last step was lost.
_PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|NO_SUCH_UPLOAD|\w+ \(HTTP status (408|429|5\d\d)\))"
    r"|Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)"  # Google Cloud Storage
    r"|Azure Error: \[(ServerBusy|InternalError|OperationTimedOut)\]"
    r"|Azure Error: \[\](?! *(3\d\d|4(?!08|29)\d\d)\b)"  # a gateway's failure or a dropped connection has no code
)
_DENIED = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|HTTP status 40[13]|Azure Error: \[(Auth|\] 403)|Permission denied"
)


def is_denied(error: OSError) -> bool:
    """Whether a store has denied permission, and has not merely failed."""
    return isinstance(error, PermissionError) or bool(_DENIED.search(str(error)))


def with_retries(operation: Callable[[], Result], uri: str, hurried: bool = False) -> Result:
    """The result of an operation on `uri` that is safe to repeat. Raises RunError if the store goes on failing."""
    pause, deadline = FIRST_PAUSE, None
    while True:
        try:
            return operation()
        except (OSError, pa.ArrowException) as error:
            if not _PASSING.search(str(error)):
                if (message := without_keys(str(error))) != str(error):  # Azure's errors quote the token
                    raise type(error)(message) from None
                raise
            # From the first failure, since a large transfer may itself take longer.
            deadline = deadline or time.monotonic() + (HURRIED_SECONDS if hurried else RETRY_SECONDS)
            if time.monotonic() >= deadline:
                raise RunError(
                    f"The object store kept failing at {without_secrets(uri)} ({without_secrets(str(error)).strip()}). "
                    "Once it is back, run the same command to resume."
                ) from None
        time.sleep(pause * random.uniform(0.5, 1))  # so that many tasks do not come back in step
        pause = min(pause * 2, _LONGEST_PAUSE)
