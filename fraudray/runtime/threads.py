"""How the threads of a fit wait for each other."""

import os

# By default OpenMP's threads spin for long as they wait, which makes a fit four times slower or worse on a busy node.
# If they sleep at once, a second thread gains a small fit nothing. A spin of some microseconds avoids both.
PASSIVE_WAITING = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}


def share_cpus() -> None:
    """In a worker, before a library loads OpenMP: have its threads soon sleep, unless the user has chosen."""
    if os.environ.keys().isdisjoint(PASSIVE_WAITING):
        os.environ.update(PASSIVE_WAITING)
