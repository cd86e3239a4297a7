"""Row maps: the indices through which tables read their stored rows."""

from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from fsframe.data.arrays import Index
from fsframe.data.design import Design, require_memory_for_permutations
from fsframe.kernels import Array, kernel
from fsframe.runtime.threads import run_tasks

_CHUNK_ENTRIES = 2**20


class View(NamedTuple):
    """A zero-copy encoding: entry (j, i) is `cells[source[j], row_maps[row_map[j], i]]`.

    Attributes
    ----------
    cells
        (stored columns, rows) encoded values.
    source, row_map
        For each column, the index of its stored column and of its row map.
    row_maps
        (maps, rows) row indices.
    """

    cells: Array
    source: Array
    row_maps: Array
    row_map: Array


@attrs.frozen(eq=False)
class LazyPermutations:
    """`design.permutations(seed, tasks)[:, rows]`, evaluated on demand."""

    design: Design
    seed: int
    tasks: Index
    rows: Index | None
    n_jobs: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tasks), self.design.n_rows if self.rows is None else len(self.rows)

    def take_rows(self, rows: Index) -> "LazyPermutations":
        rows = np.array(rows, np.intp) if self.rows is None else self.rows[rows]
        return attrs.evolve(self, rows=rows)

    def write_into(self, out: Array) -> None:
        """Fill `out` in chunks, so that a row sample never holds all full permutations at once."""
        size = max(1, _CHUNK_ENTRIES // self.design.n_rows)

        def write_chunk(start: int) -> None:
            chunk = self.design.permutations(self.seed, self.tasks[start : start + size])
            out[start : start + size] = chunk if self.rows is None else chunk.take(self.rows, 1)

        list(run_tasks(write_chunk, range(0, len(self.tasks), size), self.n_jobs))


@attrs.frozen(eq=False)  # with slots, attrs caches without Python 3.11's lock over all instances
class RowMaps:
    """A (maps, rows) array of row indices, in parts. Only the parts are sent to a cluster."""

    parts: tuple[Array | LazyPermutations, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(part.shape[0] for part in self.parts), self.parts[0].shape[1]

    def take_rows(self, rows: Index) -> "RowMaps":
        parts = [
            part.take(rows, axis=1) if isinstance(part, np.ndarray) else part.take_rows(rows)
            for part in self.parts
        ]
        return RowMaps(tuple(parts))

    @cached_property
    def array(self) -> Array:
        if len(self.parts) == 1 and isinstance(self.parts[0], np.ndarray):
            return self.parts[0]
        require_memory_for_permutations(*self.shape, bytes_per_entry=4)
        maps = np.empty(self.shape, np.uint32)
        ends = np.cumsum([part.shape[0] for part in self.parts])
        for part, out in zip(self.parts, np.split(maps, ends[:-1]), strict=True):
            if isinstance(part, LazyPermutations):
                part.write_into(out)
            else:
                out[:] = part
        return maps


@kernel
def gather_columns(
    values: Array, source: Array, row_maps: Array, row_map: Array, out_columns: Array, out: Array
) -> None:
    for k in range(len(out_columns)):
        stored, rows, column = values[source[k]], row_maps[row_map[k]], out[out_columns[k]]
        for row in range(len(rows)):
            column[row] = stored[rows[row]]
