"""A file's whole column, by which a parser decides a format once instead of for each batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from fraudray.data.reading.batch import decoded

CHUNK_ROWS = 2048
ENOUGH_EVIDENCE = 500  # unambiguous values, after which the rest of a column is not looked at
Finding = TypeVar("Finding")


@dataclass(frozen=True)
class WholeColumn:
    """One column of one file. It is read only when a batch alone does not settle a question."""

    batches: Callable[[], Iterable[pa.Array]]
    recorded: str | None = None  # the spec's recorded format for it
    findings: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, values: pa.Array) -> "WholeColumn":
        return cls(lambda: [values])

    @classmethod
    def unseen(cls) -> "WholeColumn":
        """A column that shows nothing, so that each value is read by itself and none is refused."""
        return cls(list)

    def found_by(self, count: Callable[[Iterator[pa.Array]], Finding]) -> Finding:
        """What `count` finds in the column. Its chunks have a fixed size, so it stops at the same row in any task."""
        if count not in self.findings:
            self.findings[count] = count(self._chunks())
        return self.findings[count]

    def _chunks(self) -> Iterator[pa.Array]:
        parts: list[pa.Array] = []
        room = CHUNK_ROWS
        for batch in self.batches():
            while len(batch):
                parts.append(decoded(batch[:room]))
                batch, room = batch[room:], room - len(parts[-1])
                if not room:
                    yield pa.concat_arrays(parts)
                    parts, room = [], CHUNK_ROWS
        if parts:
            yield pa.concat_arrays(parts)


def are_stray(count: int, among: int, share: float = 0.01) -> bool:
    """Whether some values are too few to say anything about their column: a lone one, or a small share."""
    return count <= among * share or (count == 1 and among > 5)
