"""Run a Ray head with its job server on this machine until Ctrl-C: loopback only, with token authentication."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fraudray.errors import FraudrayError
from fraudray.runtime import ray_internals
from fraudray.runtime.private_ray import guarded

_OBJECT_STORE_BYTES = 256 << 20  # rows travel through files, so little is needed


@contextmanager
def local_cluster(nodes: int, cpus_a_node: int, job_port: int, gpus: int | None = None) -> Iterator[Any]:
    """Start the nodes, and yield Ray's `Cluster`. Its token is RAY_AUTH_TOKEN, or else in ~/.ray/auth_token.

    The last node has the machine's GPUs, or as many as `gpus` says.
    """
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",  # a job's `python`
        # With reporting off, Ray still reports that it is off. Nothing listens on the discard port.
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    with guarded(**environment) as folder:
        from ray.cluster_utils import Cluster

        if not ray_internals.can_serve_jobs():
            raise FraudrayError("A job server needs the cluster extra: pip install '.[cluster]'")
        ray_internals.ensure_token()
        cluster = Cluster()
        size = {"num_cpus": cpus_a_node, "object_store_memory": _OBJECT_STORE_BYTES, "temp_dir": folder}
        sizes = [size | {"num_gpus": 0}] * (nodes - 1) + [size | {"num_gpus": gpus}]
        try:
            with ray_internals.private_head(folder):
                cluster.add_node(
                    include_dashboard=True,
                    dashboard_host="127.0.0.1",
                    dashboard_port=job_port,
                    dashboard_agent_listen_port=0,  # any: another Ray may hold the usual one, and jobs need it
                    **sizes[0],
                )
            for number in range(1, nodes):
                # In a shared folder, one node would delete a job's code to unpack it again while another runs it.
                cluster.add_node(runtime_env_dir_name=f"runtime_resources_{number}", **sizes[number])
            yield cluster
        finally:
            with ray_internals.keeping_other_address():
                cluster.shutdown()


def start(
    nodes: Annotated[int, typer.Option(min=1, help="Ray nodes, all on this machine.")] = 1,
    cpus: Annotated[int | None, typer.Option(min=1, help="CPUs a node; else the machine's, shared out.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="GPUs on the last node; else the machine's.")] = None,
    port: Annotated[int, typer.Option(help="The job server's port.")] = 8265,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cpus = cpus or max((os.cpu_count() or 1) // nodes, 1)
    try:
        with local_cluster(nodes, cpus, port, gpus) as cluster, suppress(KeyboardInterrupt):
            print(f"Ray is running at {cluster.address}. To submit jobs, in another terminal:")
            print(f"  export RAY_AUTH_MODE=token RAY_API_SERVER_ADDRESS=http://127.0.0.1:{port}", flush=True)
            while True:
                signal.pause()
    except (FraudrayError, ValueError) as error:  # Ray raises ValueError for a port that is taken
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    typer.run(start)
