"""Joining a cluster, or starting a private one."""

import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from fraudray.arguments import PathArg
from fraudray.errors import FraudrayError
from fraudray.runtime.preloading import READING, Preload, import_all, preload_workers
from fraudray.runtime.private_ray import on_loopback, private_ray
from fraudray.runtime.shipping import WITH_THIS_COPY, all_have_this_copy, ask_nodes
from fraudray.runtime.signals import exiting_on_sigterm

if TYPE_CHECKING:
    from fraudray.data.storage.location import Location

_JOB_MARKER = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_CONNECT_SECONDS = 10
_started_early = ExitStack()


@contextmanager
def ray_session(address: str | None = None, verbose: bool = False) -> Iterator[None]:
    """Keep one Ray for all the calls inside, which saves its start-up time for each.

    A Ray that is already connected is used, and left running.

    Parameters
    ----------
    address
        The HOST:PORT of a cluster's head, or "local" for a private Ray. By default it is RAY_ADDRESS, or the cluster
        of the job that this runs in, or else a private Ray.
    verbose
        Show Ray's own logs.

    Returns
    -------
    A context manager, which stops or leaves the Ray that it started or joined.

    Raises
    ------
    FraudrayError
        The cluster cannot be reached, or runs another version of Ray or Python.

    Examples
    --------
    >>> with fraudray.ray_session():
    ...     fraudray.train("dumps", until="2025-02-15", out="model")
    ...     fraudray.score("dumps", since="2025-02-15", model="model", out="scores")
    """
    with session_for(READING, address, verbose):
        yield


@contextmanager
def session_for(preload: Preload, address: str | None, verbose: bool) -> Iterator[None]:
    """`ray_session` for a verb, whose modules are imported while Ray and its workers start."""
    with _started_early.pop_all() as stack:
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            _start(stack, preload, address, verbose)
        yield


@contextmanager
def starting_early(preload: Preload, address: str | None, verbose: bool) -> Iterator[None]:
    """Start Ray before a verb is even imported. The verb's session takes it over, and so ends it before its lock."""
    with exiting_on_sigterm(), _started_early:
        _started_early.enter_context(session_for(preload, address, verbose))
        yield


def _start(stack: ExitStack, preload: Preload, address: str | None, verbose: bool) -> None:
    address = address or os.environ.get("RAY_ADDRESS") or ("auto" if _JOB_MARKER in os.environ else "local")
    options = {"log_to_driver": verbose, "logging_level": logging.INFO if verbose else logging.CRITICAL}
    if not verbose:
        stack.enter_context(_quiet_ray())
    if address == "local":
        stack.enter_context(private_ray(preload, **options))
    else:
        stack.enter_context(_joined(address, preload, options))
    stack.enter_context(exiting_on_sigterm())  # starting Ray has put its own handler in place


@contextmanager
def _joined(address: str, preload: Preload, options: dict[str, int]) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not port.isdigit()):
        raise FraudrayError(
            f"Cannot join '{address}': give the head's HOST:PORT, such as head:6379. "
            "From outside the cluster, use `ray job submit` with a script from jobs/."
        )

    def join(**more: Any) -> None:
        try:
            if address != "auto":  # Ray itself would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray.init(address, **options, **more)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            # For another version of Ray or Python, the RuntimeError names the cluster's and this process's.
            raise FraudrayError(f"Cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from None

    with ExitStack() as stack:
        if host in ("127.0.0.1", "localhost"):
            stack.enter_context(on_loopback())
        import ray

        stack.callback(ray.shutdown)
        join()
        answers = [] if _JOB_MARKER in os.environ else ask_nodes()  # a job brings its own code
        preload_workers(preload.workers, after=answers)
        import_all(preload.driver)
        if answers and not all_have_this_copy(answers):
            ray.shutdown()
            join(runtime_env=dict(WITH_THIS_COPY))
            preload_workers(preload.workers)
        yield


def output_folder(out: PathArg) -> "Location":
    """The folder that `--out` names, unless it would vanish with the job."""
    from fraudray.data.storage.location import Location  # Arrow is not needed to start Ray

    folder = Location.parse(out)
    if _JOB_MARKER in os.environ and "/working_dir_files/" in folder.path:
        raise FraudrayError(
            f"--out {out} lies in this job's temporary working folder, which Ray deletes. "
            "Give an absolute path on shared storage, or a URI."
        )
    return folder


@contextmanager
def _quiet_ray() -> Iterator[None]:
    """Hide Ray's logs. Its libraries reset their loggers as they load, so this filters where records are made."""
    make_record = logging.getLogRecordFactory()

    def below_every_handler(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.name.partition(".")[0] == "ray":
            record.levelno = -1
        return record

    logging.setLogRecordFactory(below_every_handler)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray(\..*)?$")
            yield
    finally:
        logging.setLogRecordFactory(make_record)
