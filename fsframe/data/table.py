"""Columns as components see them: views that share their stores' values and encodings."""

from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from fsframe.data.arrays import Index, Mask
from fsframe.data.binning import N_BINS, Binner
from fsframe.data.binning.edges import BinEdges
from fsframe.data.binning.normal_scores import NormalBins
from fsframe.data.binning.sparse_bins import SparseBins
from fsframe.data.design import Design
from fsframe.data.origin import Origin
from fsframe.data.row_maps import LazyPermutations, RowMaps, View, gather_columns
from fsframe.data.store import Encoder, Store
from fsframe.kernels import Array
from fsframe.runtime.limits import require_memory
from fsframe.runtime.threads import run_tasks

MAX_DENSE_ENTRIES = 2**25
"""A sparse matrix with up to this many rows × columns is treated as a dense one."""

WORKING_COPIES = 4
"""The memory that a caller of `Table.values` is assumed to need, in copies of the result."""


@attrs.frozen(eq=False)
class Table:
    """A set of columns, each a stored column read through a row map.

    Selecting, permuting and joining copy no values, and preserve cached encodings.

    Attributes
    ----------
    design
        The study design of the rows.
    """

    design: Design
    _stores: tuple[Store, ...]
    _store_index: Index
    _source: Index
    _row_maps: RowMaps
    _row_map: Index

    @classmethod
    def of(
        cls,
        matrix: Array,
        *,
        categorical: Mask | None = None,
        design: Design | None = None,
        n_jobs: int = 1,
        names: Sequence[Hashable] = (),
        frame: Any = None,
    ) -> "Table":
        """Wrap a matrix without copying it.

        Parameters
        ----------
        matrix
            (rows, columns) numbers, dense or CSC, with NaN where missing.
        categorical
            Mask of the columns that hold level codes, from 0 by descending frequency.
        design
            By default the rows are independent.
        n_jobs
            The thread count for encoding.
        names, frame
            The column names, and the pandas frame that the matrix was read from.

        Returns
        -------
        Table
            With all columns of `matrix`.
        """
        n_rows, n_columns = matrix.shape
        mask = np.zeros(n_columns, bool) if categorical is None else categorical
        zeros, identity = np.zeros(n_columns, np.intp), np.arange(n_rows, dtype=np.uint32)
        stores, maps = (Store(matrix, mask, n_jobs, names, frame),), RowMaps((identity[None],))
        return cls(design or Design(n_rows), stores, zeros, np.arange(n_columns), maps, zeros)

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        """Concatenate the columns of tables that have the same rows.

        Parameters
        ----------
        tables
            The first supplies the design.

        Returns
        -------
        Table
            With their columns in order.
        """
        stores = tuple(dict.fromkeys(store for table in tables for store in table._stores))
        store_indices = [np.array([*map(stores.index, t._stores)])[t._store_index] for t in tables]
        first_map = np.cumsum([0, *(table._row_maps.shape[0] for table in tables)])
        return cls(
            tables[0].design,
            stores,
            np.concatenate(store_indices),
            np.concatenate([table._source for table in tables]),
            RowMaps(tuple(part for table in tables for part in table._row_maps.parts)),
            np.concatenate([table._row_map + first_map[i] for i, table in enumerate(tables)]),
        )

    @property
    def n_rows(self) -> int:
        return int(self._row_maps.shape[1])

    @property
    def n_columns(self) -> int:
        return len(self._source)

    @property
    def categorical(self) -> Mask:
        """Mask of the categorical columns."""
        offsets = np.cumsum([0, *(len(store.categorical) for store in self._stores)])
        flags = np.concatenate([store.categorical for store in self._stores])
        return np.asarray(flags[offsets[self._store_index] + self._source])

    @property
    def origin(self) -> Origin | None:
        """The input columns; None if any column is generated, such as a knockoff."""
        if len(self._stores) > 1:
            return None
        return Origin(self._source, self._stores[0], self._row_maps, self._row_map)

    @property
    def is_sparse(self) -> bool:
        """Whether all columns come from one sparse matrix through one row map."""
        stores = self._stores
        return len(stores) == self._row_maps.shape[0] == 1 and sparse.issparse(stores[0].matrix)

    @property
    def stays_sparse(self) -> bool:
        """Whether the table is sparse and large enough for `normal_bins` to be sparse."""
        return self.is_sparse and bool(np.prod(self._stores[0].matrix.shape) > MAX_DENSE_ENTRIES)

    def take(self, columns: Index) -> "Table":
        """Select `columns`, in the given order.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        Table
            With the same rows.
        """
        store_index, source = self._store_index[columns], self._source[columns]
        row_map = self._row_map[columns]
        return attrs.evolve(self, store_index=store_index, source=source, row_map=row_map)

    def blocks(self) -> list["Table"]:
        """Split the columns into tables small enough to copy."""
        n_blocks = min(self.n_columns, 1 + self.n_rows * self.n_columns // 2**22) or 1
        return [self.take(block) for block in np.array_split(np.arange(self.n_columns), n_blocks)]

    def take_rows(self, rows: Index) -> "Table":
        """Select `rows`, in the given order.

        Parameters
        ----------
        rows
            Row indices; duplicates are allowed.

        Returns
        -------
        Table
            With the same columns.
        """
        row_maps = self._row_maps.take_rows(rows)
        return attrs.evolve(self, design=self.design.take(rows), row_maps=row_maps)

    def permute(self, permutations: Array) -> "Table":
        """Permute the rows.

        Parameters
        ----------
        permutations
            Row indices of shape (1, rows) for all columns, or (columns, rows).

        Returns
        -------
        Table
            With the same design.
        """
        permutations = np.array(permutations, np.uint32, order="C")
        if self._is_in_stored_order():
            return self._with_row_maps(permutations)
        index = np.arange(self.n_columns) % len(permutations)
        pairs, row_map = np.unique(self._row_map * len(permutations) + index, return_inverse=True)
        old, new = np.divmod(pairs, len(permutations))
        row_maps = np.empty((len(pairs), self.n_rows), np.uint32)
        gather_columns(self._row_maps.array, old, permutations, new, np.arange(len(old)), row_maps)
        return attrs.evolve(self, row_maps=RowMaps((row_maps,)), row_map=row_map)

    def shuffle(self, seed: int, tasks: Index) -> "Table":
        """Return `permute(design.permutations(seed, tasks))`, evaluated lazily.

        Parameters
        ----------
        seed
            From `Context.seed`.
        tasks
            One task index for all columns, or one per column.

        Returns
        -------
        Table
            With the same design.
        """
        if not self._is_in_stored_order():
            return self.permute(self.design.permutations(seed, tasks))
        maps = LazyPermutations(self.design, seed, np.array(tasks), None, self._stores[0].n_jobs)
        return self._with_row_maps(maps)

    def only(self, encoder: Encoder) -> "Table":
        """Drop the values and keep one encoding, for transfer to a cluster.

        Parameters
        ----------
        encoder
            As in `encoded`.

        Returns
        -------
        Table
            Supports only that encoding.
        """
        stores = tuple(store.strip_to_encoding(encoder) for store in self._stores)
        return attrs.evolve(self, stores=stores)

    def values(self) -> Array:
        """Return a new (rows, columns) float64 array: NaN if missing, categories as codes."""
        self._require_memory(WORKING_COPIES * 8, "floats")
        out = np.empty((self.n_columns, self.n_rows))
        for store, columns in self._group_by_store():
            self._copy_values(store, columns[np.argsort(self._source[columns])], out)
        return out.T

    def encoded(self, encoder: Encoder) -> Array:
        """Return the columns in an encoding that is computed once per fit.

        Parameters
        ----------
        encoder
            Maps (columns, rows) floats to an array of the same shape, each column independently.

        Returns
        -------
        ndarray
            A new (columns, rows) array.
        """
        self._require_memory(2, "bins")
        out = np.empty((self.n_columns, self.n_rows), self._stores[0].encode_columns(encoder).dtype)
        for store, columns in self._group_by_store():
            view = self.take(columns)._make_view(store.encode_columns(encoder))
            gather_columns(*view, columns, out)
        return out

    def view(self, encoder: Encoder) -> View:
        """Return an encoding without copying it, for tall tables with many shadows.

        Parameters
        ----------
        encoder
            As in `encoded`.

        Returns
        -------
        View
            For a kernel to read.
        """
        if len(self._stores) > 1:
            placeholder = Table.of(np.empty((self.n_rows, self.n_columns), bool))
            return placeholder._make_view(self.encoded(encoder))
        return self._make_view(self._stores[0].encode_columns(encoder))

    def bins(self, most: int = N_BINS - 1) -> Array:
        """Return the columns in equal-frequency bins.

        Parameters
        ----------
        most
            The maximum number of bins, up to 63.

        Returns
        -------
        ndarray
            (columns, rows) uint8 codes: 0 where missing, else 1 to `most` in order of value.
        """
        return self.encoded(Binner(most))

    def sparse_bins(self, binner: Binner) -> SparseBins | None:
        """Return the bins of a sparse table, in time and memory proportional to its nonzeros.

        Parameters
        ----------
        binner
            Such as `Binner(most)`.

        Returns
        -------
        SparseBins or None
            None if the table is dense or holds shadows. The arrays must not be modified.
        """
        store = self._stores[0]
        return self._subset_bins(store.get_sparse_bins(binner)) if self.is_sparse else None

    def normal_bins(self) -> NormalBins:
        """Return the columns in bins of equal width in normal scores, which resolve the tails.

        Returns
        -------
        codes, source, medians : ndarray
            Column j has the bins `codes[source[j]]`, 0 where missing, whose medians are
            `medians[source[j]]`. They are cached, and must not be modified. For a large sparse
            table, `codes` is `SparseBins`.
        """
        n_stored = self._stores[0].matrix.shape[0]
        if self.stays_sparse:
            bins, medians = self._stores[0].sparse_normal_bins
            if self._is_in_stored_order(n_stored):
                return NormalBins(bins, self._source, medians)
            bins = self._subset_bins(bins)
            return NormalBins(bins, np.arange(self.n_columns), medians[self._source])
        if len(self._stores) == 1 and self._is_in_stored_order(n_stored):
            codes, medians = self._stores[0].normal_bins
            return NormalBins(codes, self._source, medians)
        self._require_memory(2, "bins")
        codes = np.empty((self.n_columns, self.n_rows), np.uint8)
        medians = np.empty((self.n_columns, N_BINS))
        for store, columns in self._group_by_store():
            gather_columns(*self.take(columns)._make_view(store.normal_bins[0]), columns, codes)
            medians[columns] = store.normal_bins[1][self._source[columns]]
        return NormalBins(codes, np.arange(self.n_columns), medians)

    def normal_cuts(self) -> BinEdges:
        """Return an encoder of new (columns, rows) floats into these columns' `normal_bins`."""
        codes, source, _ = self.normal_bins()
        blocks = zip(self.blocks(), np.array_split(source, len(self.blocks())), strict=True)
        edges = [BinEdges.from_codes(block.values().T, codes[j]).edges for block, j in blocks]
        return BinEdges(np.vstack(edges))

    def _subset_bins(self, bins: SparseBins) -> SparseBins:
        n_stored = self._stores[0].matrix.shape[0]
        rows = None if self._is_in_stored_order(n_stored) else self._row_maps.array[0]
        return bins.take(self._source, rows, n_stored)

    def _require_memory(self, bytes_per_entry: int, encoding: str) -> None:
        n_bytes = bytes_per_entry * self.n_rows * self.n_columns
        operation = f"Copying {self.n_rows} rows by {self.n_columns} columns as {encoding}"
        require_memory(n_bytes, operation, "the recipe 'relevant' needs no such copy")

    def _make_view(self, encoded: Array) -> View:
        return View(encoded, self._source, self._row_maps.array, self._row_map)

    def _with_row_maps(self, maps: Array | LazyPermutations) -> "Table":
        row_map = np.arange(self.n_columns) % maps.shape[0]
        return attrs.evolve(self, row_maps=RowMaps((maps,)), row_map=row_map)

    def _is_in_stored_order(self, n_rows: int | None = None) -> bool:
        maps, identity = self._row_maps, np.arange(n_rows or self.n_rows, dtype=np.uint32)
        return maps.shape[0] == 1 and np.array_equal(maps.array[0], identity)

    def _group_by_store(self) -> list[tuple[Store, Index]]:
        index = self._store_index
        return [(store, np.flatnonzero(index == i)) for i, store in enumerate(self._stores)]

    def _copy_values(self, store: Store, columns: Index, out: Array) -> None:
        """Copy block by block, to avoid a second full float copy."""
        rows, maps = None, self._row_maps.array
        if 2 * maps.size < store.matrix.shape[0]:  # a row sample: read only its rows
            rows, positions = np.unique(maps, return_inverse=True)
            maps = positions.astype(np.uint32)
        stored, source = np.unique(self._source[columns], return_inverse=True)
        width = store.get_block_width(None if rows is None else len(rows))

        def copy_block(start: int) -> None:
            span = slice(*np.searchsorted(source, [start, start + width]))
            block, indices = store.read_block(stored[start : start + width], rows), columns[span]
            gather_columns(block, source[span] - start, maps, self._row_map[indices], indices, out)

        list(run_tasks(copy_block, range(0, len(stored), width), store.n_jobs))
