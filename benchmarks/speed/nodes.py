"""Prints the seconds that `score` takes on a cluster of one-CPU nodes that is running and warm.

The nodes, the driver and Ray's own processes are together held to CORES cores.

python -m benchmarks.speed.nodes NODES CORES MODEL OUT FILE...
"""

import os
import socket
import sys

import fraudray
from benchmarks.speed.measuring import median_seconds
from cluster.start_local import local_cluster


def main(nodes: str, cores: str, model: str, out: str, *files: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    def score(*data: str) -> None:
        fraudray.score(data, model=model, out=out, cold_start=True, overwrite=True)

    with local_cluster(int(nodes), 1, port) as cluster, fraudray.ray_session(cluster.address):
        score(files[0], files[-1])  # enough tasks to warm every node
        print(median_seconds(lambda: score(*files), 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
