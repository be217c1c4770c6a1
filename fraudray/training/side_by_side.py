"""Several fits at once, as Ray tasks that another task starts."""

from collections.abc import Callable, Sequence

from fraudray.arguments import no_progress
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import Item, Outcome, run_tasks


def side_by_side(most_threads: int, fit: Callable[[Item, int], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """`fit(item, threads)` for each item, on equal shares of the cluster. Ray lends them the caller's own CPUs too."""
    if (cpus := cluster_cpus()) == 1:
        return [fit(item, 1) for item in items]
    threads = min(max(cpus // len(items), 1), most_threads)
    return run_tasks(lambda item: fit(item, threads), items, "Fitting side by side", no_progress, threads)
