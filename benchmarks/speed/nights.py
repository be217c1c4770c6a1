"""The parts that score one day against the month before it: 623,000 rows against 13M."""

import json
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks.speed import layouts
from benchmarks.speed.bench import SMALL_STORE, Bench, Job, by_its_own_clock, command_for
from benchmarks.speed.measuring import run
from cluster.start_local import local_cluster
from fraudray.data.storage.location import Location
from tests.support.object_store import Proxy, seaweedfs, uri
from tools.timings import Run

COPIES, DAY = 150, "2020-08-31"
DELAY_SECONDS = 0.02


def _archive(bench: Bench, times: int = 1) -> Path:
    """A smaller scale has fewer copies of all cards, since many copies of a few would look broken to the checks."""
    return layouts.august(bench.data / "sparkov", bench.out, max(round(COPIES * bench.scale), 1) * times)


def _night(bench: Bench, archive: Path) -> Callable[[], Job]:
    return partial(bench.job, archive / f"date={DAY}", history=archive)


def _cached_night(bench: Bench, archive: Path) -> Callable[[], Job]:
    *earlier, yesterday, _ = sorted(archive.iterdir())
    return bench.cached(_night(bench, archive), bench.job(yesterday, history=earlier))


def night(bench: Bench) -> None:
    tonight = _night(bench, archive := _archive(bench))
    works = {
        "fraudray": partial(bench.running, tonight),
        "With the cache of the night before": partial(bench.running, _cached_night(bench, archive)),
        "Polars": partial(bench.rival, "polars", archive, DAY),
        "Polars, streaming, with only the night's cards": partial(bench.rival, "polars", archive, DAY, "streaming"),
    }
    ours, cached, polars, _ = (f"{run.whole:.1f} s" for run in bench.compare("night", works))
    cores = len(os.sched_getaffinity(0))
    bench.headline("night", f"{ours} on {cores} cores, or {cached} with a cache; Polars takes {polars}")


def cluster_night(bench: Bench) -> None:
    """The cached night on a cluster that is running. Each job starts its own workers there."""
    tonight = _cached_night(bench, archive := _archive(bench))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    submit = ["-m", "ray.scripts.scripts", "job", "submit", "--address", f"http://127.0.0.1:{port}"]

    def submitted(*options: str) -> Run:
        return run([*submit, *options, "--", "python", *command_for(tonight())])

    with local_cluster(1, len(os.sched_getaffinity(0)), port) as cluster:
        works: dict[str, Callable[[], Run]] = {
            "With `--address`": partial(bench.whole, lambda: tonight() | {"address": cluster.address}),
            "Through `ray job submit`": submitted,
            "The same with `--working-dir .`": partial(submitted, "--working-dir", "."),
            "A job that does nothing": partial(run, [*submit, "--", "true"]),
        }
        for work in works.values():
            work()  # as on the night before
        works["Polars"] = partial(bench.rival, "polars", archive, DAY)
        bench.compare("cluster_night", works)


def spark(bench: Bench) -> None:
    tonight = _night(bench, archive := _archive(bench))
    works = {"fraudray": partial(bench.whole, tonight), "Spark": partial(bench.rival, "spark", archive, DAY)}
    bench.whole(tonight)  # to fill the compile cache
    bench.compare("spark", works, once="Spark", ratios_only=True)


def long_archive(bench: Bench) -> None:
    archive, month = layouts.daily(bench.sparkov, bench.out)
    last = max(archive.iterdir()).name
    works = {
        f"{len(list(days.iterdir()))} daily files": partial(bench.whole, partial(bench.job, days / last, history=days))
        for days in (month, archive)
    }
    bench.compare("long_archive", works)


def ten_nights(bench: Bench) -> None:
    usual, large = (_night(bench, _archive(bench, times)) for times in (1, 10))
    jobs = {"The night": usual, "Ten times its rows and history": large}
    works = {name: partial(bench.running, job, usual, SMALL_STORE) for name, job in jobs.items()}
    bench.compare("ten_nights", works, ratios_only=True)


@contextmanager
def _on_store(bench: Bench) -> Iterator[int]:
    """The port of a server that holds the archive."""
    (folder := bench.fresh()).mkdir()
    with seaweedfs(folder, volume_mb=1024) as port:
        archive, copy = Location.parse(_archive(bench)), Location.parse(uri(port, "archive"))
        for name in archive.files():
            (copy / name).write_bytes((archive / name).read_bytes())
        yield port


def _stored_night(bench: Bench, port: int, with_scratch: bool = False) -> Job:
    job = bench.job(uri(port, f"archive/date={DAY}"), history=uri(port, "archive"), out=uri(port, f"{uuid4()}/scores"))
    return job | ({"scratch": uri(port, "scratch")} if with_scratch else {})


def _requests(title: str, proxy: Proxy, work: Callable[[], object]) -> None:
    proxy.log.clear()
    work()
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(kind for kind, _ in proxy.log).most_common())
    print(f"  {len(proxy.log):,} requests {title}: {kinds}", flush=True)


def s3(bench: Bench) -> None:
    """The server shares the cores. So does the proxy, which only the delayed and the counted runs pass."""
    with _on_store(bench) as port, Proxy(port, DELAY_SECONDS) as slow:
        jobs: dict[str, Callable[[], Job]] = {
            "On the local disk": _night(bench, _archive(bench)),
            "Data and output on S3": partial(_stored_night, bench, port),
            "The same with 20 ms added to each request": partial(_stored_night, bench, slow.server_port),
            "Scratch on S3 too": partial(_stored_night, bench, port, True),
            "Scratch on S3, and 20 ms added": partial(_stored_night, bench, slow.server_port, True),
        }
        works = {name: partial(bench.running, job) for name, job in jobs.items()}
        bench.compare("s3", works, ratios_only=True)
        for title, with_scratch in (("with data and output on S3", False), ("with scratch there too", True)):
            _requests(title, slow, partial(bench.whole, partial(_stored_night, bench, slow.server_port, with_scratch)))


def two_passes(bench: Bench) -> None:
    """The night is too narrow to need a second pass, so this shows what one costs and not what it saves."""

    def shuffled(job: Callable[[], Job], is_forced: bool) -> Run:
        jobs = (json.dumps(job() | {"two_passes": is_forced}, default=str) for _ in range(2))
        return by_its_own_clock("benchmarks.speed.running", *jobs)

    with _on_store(bench) as port, Proxy(port) as proxy:
        places = {"disk": _night(bench, _archive(bench))}
        places["S3"] = partial(_stored_night, bench, port, True)
        works = {
            f"{passes} on {place}": partial(shuffled, job, passes == "Two passes")
            for place, job in places.items()
            for passes in ("One pass", "Two passes")
        }
        bench.compare("two_passes", works, ratios_only=True)
        counted = json.dumps(_stored_night(bench, proxy.server_port, True) | {"two_passes": True}, default=str)
        _requests("in two passes", proxy, partial(by_its_own_clock, "benchmarks.speed.running", counted))
