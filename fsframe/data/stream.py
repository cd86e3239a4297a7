"""Out-of-core access to all rows of a table, of which `Data` holds a sample."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import attrs

from fsframe.data.arrays import Index
from fsframe.kernels import Array

_Sum = TypeVar("_Sum")


class Rows(NamedTuple):
    """A batch of rows, encoded as the sample is.

    Attributes
    ----------
    values
        (columns, rows) float32 or float64 in C order, with NaN and the sample's level codes. A
        covariate's level that has no separate code in the sample gets a larger one from its hash.
    y
        As `Data.y`.
    weights
        Unnormalized sample weights, or None.
    subjects, strata
        A 64-bit hash of each row's subject and stratum, or None.
    keys
        A 64-bit hash per row, unique with high probability and independent of row order unless
        many rows are duplicates. None unless `keyed=True`.
    """

    values: Array
    y: Array
    weights: Array | None
    subjects: Array | None
    strata: Array | None
    keys: Array | None


class StreamSource(Protocol):
    """Reads a table's partitions, locally or on a cluster."""

    def reduce(
        self, function: Callable[[Rows], Any], add: Callable[..., Any], columns: Index, keyed: bool
    ) -> Any:
        """As `Stream.reduce`, where `columns` index the input table."""


@attrs.frozen(eq=False)
class Stream:
    """The out-of-core table behind a sample. It supports only map-reduce.

    Attributes
    ----------
    n_rows
        The total row count.
    sample
        The sampled rows, without `values`.
    """

    n_rows: int
    sample: Rows
    _source: StreamSource
    _columns: Index

    def take(self, columns: Index) -> "Stream":
        """Select `columns`, in the given order.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        Stream
            With the same rows.
        """
        return attrs.evolve(self, columns=self._columns[columns])

    def reduce(
        self,
        function: Callable[[Rows], _Sum],
        add: Callable[[_Sum, _Sum], _Sum],
        *,
        keyed: bool = False,
    ) -> _Sum:
        """Map-reduce over all rows in one pass, on threads or on the cluster that holds them.

        Parameters
        ----------
        function
            Maps a batch to a partial sum. It must be picklable and free of side effects.
        add
            Combines two partial sums, and may overwrite the first. The order is deterministic.
        keyed
            Whether to compute `Rows.keys`.

        Returns
        -------
        object
            The sum over all batches.
        """
        total: _Sum = self._source.reduce(function, add, self._columns, keyed)
        return total
