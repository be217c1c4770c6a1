"""Which days each file holds, from its time column alone."""

from collections.abc import Sequence
from functools import partial

from fraudray.arguments import Progress
from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.reading.rows import read_rows
from fraudray.history.read_plan import Piece, read_tasks
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks


def days_in_files(spec: Spec, pieces: Sequence[Piece], progress: Progress) -> dict[str, Activity]:
    """The days of each file that `pieces` belong to, by the file's name."""
    tasks = list(read_tasks(pieces, cluster_cpus()))
    by_file: dict[str, Activity] = {}
    for files in run_tasks(partial(_days_in, spec), tasks, "Finding dates", progress):
        for name, activity in files:
            by_file[name] = Activity.merged([by_file.get(name, Activity()), activity])
    return by_file


def _days_in(spec: Spec, pieces: Sequence[Piece]) -> list[tuple[str, Activity]]:
    days = []
    for piece in pieces:
        for rows in read_rows(piece.source, piece.groups, spec, [Col.TIME]):
            times = rows[Col.TIME].to_numpy()
            days.append((str(piece.source), Activity.of(times[times != NO_TIME], spec.timezone)))
    return days
