"""Runs some jobs on a running cluster of one-CPU nodes, and prints the seconds of the last. The others warm it.

The nodes, the driver and Ray's own processes are together held to CORES cores. A job is VERB's arguments as JSON.

python -m benchmarks.speed.nodes NODES CORES VERB JOB...
"""

import json
import os
import socket
import sys
from functools import partial

import fraudray
from benchmarks.speed.measuring import median_seconds
from cluster.start_local import local_cluster


def main(nodes: str, cores: str, verb: str, *jobs: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    with local_cluster(int(nodes), 1, port) as cluster, fraudray.ray_session(cluster.address):
        for job in map(json.loads, jobs):
            seconds = median_seconds(partial(getattr(fraudray, verb), **job, overwrite=True), 1)
        print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
