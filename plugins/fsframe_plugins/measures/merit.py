"""The merit of a set of columns, as in CFS: J = Σ SU(f, target) / √(|S| + 2·Σ SU(f, g))."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import attrs
import numpy as np

from fsframe import Context, Data, Scores
from fsframe_plugins.measures.information import DiscreteData, check_dense_size

Subset = frozenset[int]


@attrs.frozen(eq=False)
class Merit:
    """J for sets of a table's columns. The forced ones belong to every set."""

    relevance: Scores
    forced: Subset
    _get_redundancy: Callable[[int], Scores]

    @classmethod
    def from_data(cls, data: Data, context: Context) -> "Merit":
        info = DiscreteData.from_data(data, None, context)

        @lru_cache(maxsize=(capacity := 2**25 // len(info.columns) + 1))
        def get_redundancy(column: int) -> Scores:
            if get_redundancy.cache_info().currsize == capacity:  # evictions force recomputation
                check_dense_size(data.table.n_rows, data.table.n_columns)
            su = info.compute_su(info.columns, info.codes[column])
            return np.where(info.columns == column, 0, su)

        forced = frozenset(np.flatnonzero(data.forced).tolist())
        return cls(info.compute_su(info.columns, info.target), forced, get_redundancy)

    def __call__(self, subset: Iterable[int]) -> float:
        numerator, variance, _ = self._sum_terms(subset)
        return round(float(numerator / np.sqrt(variance or 1)), 12)

    def score_additions(self, subset: Subset) -> Scores:
        """Return J after adding each column; −∞ for the members."""
        numerator, variance, redundancy = self._sum_terms(subset)
        merits = (numerator + self.relevance) / np.sqrt(variance + 1 + 2 * redundancy)
        merits[list(subset | self.forced)] = -np.inf
        return merits.round(12)

    def score_removals(self, subset: Subset) -> dict[int, float]:
        """Return J after removing each member."""
        numerator, variance, redundancy = self._sum_terms(subset)
        variances = np.maximum(1, variance - 1 - 2 * redundancy)
        merits = (numerator - self.relevance) / np.sqrt(variances)
        return {j: round(merits[j], 12) for j in sorted(subset)}

    def select_forward(self, subset: Subset) -> Subset:
        while (merits := self.score_additions(subset)).max() > self(subset):
            subset |= {int(merits.argmax())}
        return subset

    def eliminate_backward(self, subset: Subset) -> Subset:
        while subset and max((merits := self.score_removals(subset)).values()) > self(subset):
            subset -= {max(merits, key=merits.__getitem__)}
        return subset

    def _sum_terms(self, subset: Iterable[int]) -> tuple[float, float, Scores]:
        members = sorted({*subset, *self.forced})
        redundancy = sum(map(self._get_redundancy, members), np.zeros(len(self.relevance)))
        variance = float(len(members) + redundancy[members].sum())
        return float(self.relevance[members].sum()), variance, redundancy
