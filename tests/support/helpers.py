"""Small tools that several test files share."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from fraudray.data.keys import with_keys
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, has_role, read_rows
from fraudray.data.reading.source import inspect_all

REPOSITORY = Path(__file__).parents[2]
FIXTURES = REPOSITORY / "tests/fixtures"
# Taken before the shared Ray adds its own settings, for commands that must start as a user's would.
ENVIRONMENT = dict(os.environ)
TRAIN_UNTIL = "2025-02-25"
NIGHT = "2025-03-05"
QUICK = {"trees": 40, "learning_rate": 0.2}


def run(*command, env=None, timeout=300, **options):
    return subprocess.run(
        list(map(str, command)),
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def cli(*arguments, **options):
    return run(sys.executable, "-m", "fraudray", *arguments, **options)


def can_run(*command):
    try:
        return run(*command).returncode == 0
    except FileNotFoundError:
        return False


def typed_rows(path, spec):
    """A file's rows as the readers give them, without Ray."""
    [source] = inspect_all(list_files(path).files, spec)
    source.require(spec.input_columns, "")
    roles = [field.role for field in fields(spec) if has_role(source, spec, field.role)]
    return list(read_rows(source, range(len(source.group_rows)), spec, roles))


def keyed_rows(path, spec):
    rows = pa.concat_tables(with_keys(table, {}) for table in typed_rows(path, spec))
    return rows.append_column("wanted", [np.ones(len(rows), bool)])


def manifest_of(model):
    return json.loads((model / "manifest.json").read_text())


def scores_by_id(folder, filesystem=None):
    scores = pd.read_parquet(folder, filesystem=filesystem).set_index("trans_num")["score"]
    assert scores.index.is_unique
    return scores.sort_index()


def assert_same_scores(folder, reference, rows=None):
    scores = scores_by_id(folder)
    assert len(scores) == (len(reference) if rows is None else rows)
    pd.testing.assert_series_equal(scores, reference[scores.index], check_exact=True)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return outcome


def processes_with(variable, value):
    """Those whose environment has this value."""
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(variable) == str(value)]


@contextmanager
def killing_one(title, armed):
    """SIGKILL one process of the tests' own Ray, as soon as it is seen at this work."""
    killed = []

    def kill():
        for process in psutil.Process().children(recursive=True) if armed() else ():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    process.kill()
                    killed.append(process)
                    return True
        return False

    killer = threading.Thread(target=wait_for, args=(kill, 120))
    killer.start()
    yield
    killer.join()
    assert killed


@contextmanager
def mlflow_server(folder):
    [port] = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/db", "--artifacts-destination", str(folder / "artifacts")]
    off = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    off["MLFLOW_MODEL_CATALOG_URI"] = ""  # so that it fetches nothing
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, env=ENVIRONMENT | off, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        while True:
            assert process.poll() is None and time.time() < process.create_time() + 300, (folder / "log").read_text()
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for its in [*process.children(recursive=True), process]:
                its.kill()
