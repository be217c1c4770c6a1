"""The lookups' indexes, as a run's tasks build them."""

from functools import partial

from fraudray.arguments import Progress
from fraudray.config.specs import Spec
from fraudray.data.lookups.index import LookupIndexes
from fraudray.data.lookups.indexing import index_lookup
from fraudray.data.lookups.tables import LookupTables
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.history.read_plan import pieces_within, read_tasks
from fraudray.history.splitting import with_large_files_split
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks


def read_lookups(tables: LookupTables, spec: Spec, folder: Location, progress: Progress) -> LookupIndexes:
    """Build each table's index in parallel tasks. The caller deletes the `folder`."""
    indexes = {}
    for name, table in tables.items():
        pieces = with_large_files_split(pieces_within(Span(), table.sources, []), progress)
        tasks = [[(piece.source, piece.groups) for piece in task] for task in read_tasks(pieces, cluster_cpus())]
        indexes[name] = index_lookup(table, spec, folder, tasks, partial(run_tasks, progress=progress))
    return indexes
