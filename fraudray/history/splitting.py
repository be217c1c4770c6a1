"""Cutting large text files into row groups, so that several tasks can read them."""

import math
from collections.abc import Sequence

from fraudray.arguments import Progress
from fraudray.history.read_plan import Piece
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks


def with_large_files_split(pieces: Sequence[Piece], progress: Progress, most_rows: float = math.inf) -> list[Piece]:
    """The pieces, with each that is too large for one task or `most_rows` cut into several, where its format allows."""
    most = min(sum(piece.rows for piece in pieces) / max(cluster_cpus(), 1) / 2, most_rows)
    ranges = [piece.source.split_ranges() if piece.rows > most else [] for piece in pieces]
    tasks = [(piece.source, span) for piece, spans in zip(pieces, ranges, strict=True) for span in spans]
    splits, smaller = iter(run_tasks(lambda task: task[0].find_split(*task[1]), tasks, "Finding lines", progress)), []
    for piece, spans in zip(pieces, ranges, strict=True):
        source = piece.source.split_at([next(splits) for _ in spans])
        groups = piece.groups if source is piece.source else range(len(source.group_rows))
        smaller += [Piece(piece.file, source, (group,)) for group in groups]
    return smaller
