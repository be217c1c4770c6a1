"""How the threads of a fit wait for each other."""

import os

# By default OpenMP's threads spin while they wait, which makes a fit four times slower on a busy node.
PASSIVE_WAITING = {"OMP_WAIT_POLICY": "passive"}


def share_cpus() -> None:
    """In a worker, before a library loads OpenMP: have its threads sleep as they wait, unless the user has chosen."""
    for name, value in PASSIVE_WAITING.items():
        os.environ.setdefault(name, value)
