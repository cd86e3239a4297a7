"""The block jackknife of a cross-validated score.

Folds share training rows, so the variance between folds alone is too small. The variance here has
two terms. A jackknife over blocks of test rows estimates the first (Bayle et al., 2020). Each row
also trains the other folds' models, which can add as much again (Bates et al., 2023): the second
term is the larger of the first and the variance between folds.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from fsframe.data.arrays import Index, Mask
from fsframe.data.data import Data
from fsframe.data.design import Design, Split
from fsframe.data.target import Task
from fsframe.errors import InputError
from fsframe.kernels import Array
from fsframe.validation import intervals
from fsframe.validation.formulas import average_defined
from fsframe.validation.intervals import VarianceEstimate

# More blocks give more degrees of freedom, and each costs one scoring. Time blocks must be long
# relative to the autocorrelation, so there are fewer. The counts are empirical.
_MAX_BLOCKS, _MAX_TIME_BLOCKS, _MAX_COARSE_BLOCKS = 100, 20, 20


@attrs.frozen(eq=False)
class Jackknife:
    """Cross-validation splits, with blocks of test rows to leave out in turn.

    Attributes
    ----------
    splits
        The (train, test) row indices.
    blocks
        Each row's block. A block holds whole subjects, or one time interval.
    """

    splits: Sequence[Split]
    blocks: Index
    _sample_sizes: dict[str, int]
    _is_regression: bool
    _strata: Index | None
    _tested_fraction: float = 1.0

    @classmethod
    def from_data(
        cls, data: Data, splits: Sequence[Split], seed: int, *, coarse: bool = False
    ) -> "Jackknife":
        """Assign the test rows to blocks that respect the design.

        Parameters
        ----------
        data, splits
            The data, and its splits from `Data.splits`.
        seed
            From `Context.seed`.
        coarse
            Use 20 blocks stratified by class instead of 100, for a rule that scores many subsets.

        Returns
        -------
        Jackknife
            Scores that share it can be subtracted.
        """
        rows = np.unique(np.concatenate([test for _, test in splits]))
        tested, blocks, strata = data.take_rows(rows), np.zeros(len(data.y), np.intp), None
        if coarse:
            blocks[rows] = _assign_coarse_blocks(tested, seed)
            strata = np.zeros_like(blocks) if data.target.strata is None else data.target.strata
        else:
            blocks[rows] = _assign_blocks(tested.table.design, seed)
        is_regression = not data.n_classes and data.task != Task.SURVIVAL
        return cls(splits, blocks, _count_sample_sizes(tested), is_regression, strata)

    def credit_untested_rows(self) -> "Jackknife":
        """Return a copy for exchangeable rows, of which some only train, as in a single holdout.

        A score's variance from training falls with all rows, not only with the test rows. A paired
        difference gets no such credit: pairing cancels test noise, but not that of training.
        """
        tested = np.unique(np.concatenate([test for _, test in self.splits]))
        used = np.union1d(tested, np.concatenate([train for train, _ in self.splits]))
        return attrs.evolve(self, tested_fraction=len(tested) / len(used))

    def compute_replicates(self, fold: int, score_subsets: Callable[[Mask], Array]) -> Array:
        """Score a fold on all of its test rows, and then without each block.

        Parameters
        ----------
        fold
            An index into `splits`.
        score_subsets
            Maps (subsets, test rows) masks to one score per subset.

        Returns
        -------
        ndarray
            1 + blocks scores: one row of `Estimate.replicates`.
        """
        test = self.splits[fold][1]
        omitted = np.r_[-1, np.unique(self.blocks[test])]
        subsets = self.blocks[test] != omitted[:, None]
        if self._strata is not None:  # a coarse block stays in if the rest would lack a class
            classes = [self._strata[test] == c for c in np.unique(self._strata[test])]
            is_valid = np.all([(subsets & c).any(axis=1) for c in classes], axis=0)
            is_valid = (is_valid & (subsets.sum(axis=1) > 1)) | (omitted < 0)
            omitted, subsets = omitted[is_valid], subsets[is_valid]
        scores = score_subsets(subsets)
        replicates = np.full(self.blocks.max() + 2, scores[0])
        replicates[omitted + 1] = scores
        return replicates


@attrs.frozen(eq=False)
class Estimate:
    """A cross-validated score. `a - b` is the paired difference of two with the same jackknife.

    Attributes
    ----------
    jackknife, replicates
        The jackknife, and the (folds, 1 + blocks) scores from its `compute_replicates`.
    metric
        The metric's name.
    """

    jackknife: Jackknife
    replicates: Array = attrs.field(converter=np.asarray)
    metric: str
    _max_difference: float | None = None

    def __attrs_post_init__(self) -> None:
        check_defined(self.replicates[:, 0], self.metric)

    def __sub__(self, other: "Estimate") -> "Estimate":
        scores = np.r_[self.replicates[:, 0], other.replicates[:, 0]]
        width = np.ptp(intervals.infer_metric_range(self.metric, scores))
        return Estimate(self.jackknife, self.replicates - other.replicates, self.metric, width)

    @property
    def score(self) -> float:
        """The mean over the folds on which the metric is defined."""
        return float(average_defined(self.replicates)[0])

    @property
    def metric_range(self) -> tuple[float, float]:
        """The worst and the best score that the metric allows, which may be infinite."""
        return intervals.infer_metric_range(self.metric, self.replicates[:, 0])

    def compute_variance(self, *, conditional: bool = False) -> VarianceEstimate:
        """Estimate the variance of `score`.

        Parameters
        ----------
        conditional
            Condition on the fitted models: count the sampling of test rows only. This narrower
            variance suits a size rule, and is too small for the interval of a method.

        Returns
        -------
        VarianceEstimate
            With fewer than two blocks, the variance is NaN, or 0 if `conditional`.
        """
        sample_sizes = self.jackknife._sample_sizes
        estimate = _estimate_conditional_variance if conditional else _estimate_total_variance
        return VarianceEstimate(*estimate(self), sample_sizes.get(self.metric, sample_sizes[""]))

    def compute_interval(self, *, conditional: bool = False) -> tuple[float, float]:
        """Compute the 95% interval within the metric's range.

        Parameters
        ----------
        conditional
            As in `compute_variance`; for models that are fixed and scored on new rows.

        Returns
        -------
        low, high : float
            NaN with fewer than two blocks.
        """
        variance = self.compute_variance(conditional=conditional)
        if self._max_difference is not None:
            return intervals.run_paired_test(self.score, variance, self._max_difference)[:2]
        return intervals.compute_score_interval(self.score, variance, *self.metric_range)


def check_defined(fold_scores: Array, metric: str) -> None:
    if np.isnan(fold_scores).all():
        raise InputError(f"The metric {metric!r} is undefined on every fold; use fewer folds")


def _estimate_conditional_variance(estimate: Estimate) -> tuple[float, float]:
    """In each replicate, a fold is weighted by the fraction of its test rows that remains."""
    jackknife, replicates = estimate.jackknife, estimate.replicates
    test_blocks = (1 + jackknife.blocks[test] for _, test in jackknife.splits)
    counts = np.array([np.bincount(b, minlength=replicates.shape[1]) for b in test_blocks])
    weights = (1 - counts / counts.sum(axis=1, keepdims=True)) * ~np.isnan(replicates)
    with np.errstate(invalid="ignore"):
        means = ((np.nan_to_num(replicates) * weights).sum(axis=0) / weights.sum(axis=0))[1:]
    df = len(means := means[np.isfinite(means)]) - 1
    return df * means.var() if df > 0 else 0.0, df


def _estimate_total_variance(estimate: Estimate) -> tuple[float, float]:
    replicates = estimate.replicates[~np.isnan(estimate.replicates[:, 0])]
    means, n_folds = average_defined(replicates), len(replicates)
    squares = np.nan_to_num(means[1:] - means[0]) ** 2
    row_variance = squares.sum() * (1 - 1 / len(squares))
    df: float = len(squares) - 1
    if row_variance and (estimate.jackknife._is_regression or "log_loss" in estimate.metric):
        # Unbounded errors: a few dominant blocks leave few degrees of freedom. The factor 3 is the
        # normal kurtosis, so that normal errors keep all of theirs.
        df = min(df, 3 / np.sum((squares / squares.sum()) ** 2))
    if df < 1:
        return np.nan, np.nan
    tests = [test for _, test in estimate.jackknife.splits]
    test_fraction = np.mean([len(test) for test in tests]) / len(np.unique(np.concatenate(tests)))
    fold_weight = max(test_fraction, 1 / n_folds)  # repeats add folds, but no rows
    fold_variance = fold_weight * replicates[:, 0].var(ddof=1) if n_folds > 1 else 0.0
    # If some folds were left out, too few remain to estimate the variance between them.
    tested_fraction = estimate.jackknife._tested_fraction
    if tested_fraction < 1 or fold_variance <= row_variance:
        is_difference = estimate._max_difference is not None
        return (2 if is_difference else 1 + tested_fraction) * row_variance, df
    total = row_variance + fold_variance
    if n_folds == 2:  # one degree of freedom would widen a third of the intervals by chance
        return total, df
    # Satterthwaite's degrees of freedom
    inverse_df = (row_variance / total) ** 2 / df + (fold_variance / total) ** 2 / (n_folds - 1)
    return total, 1 / inverse_df


def _get_sampling_units(design: Design) -> Index:
    return np.arange(design.n_rows) if design.groups is None else design.groups


def _assign_blocks(design: Design, seed: int) -> Index:
    """Bin the sampling units by start time if there is an order, otherwise at random."""
    units, unit_indices = np.unique(_get_sampling_units(design), return_inverse=True)
    ranks, max_blocks = np.random.default_rng(seed).permutation(len(units)), _MAX_BLOCKS
    if design.order is not None:
        start_times = np.full(len(units), design.order.max())
        np.minimum.at(start_times, unit_indices, design.order)
        if start_times.min() < start_times.max():
            # Rows of one time stay together; subjects that start together are split at random.
            keys = start_times if design.groups is None else start_times * len(units) + ranks
            ranks, max_blocks = np.unique(keys, return_inverse=True)[1], _MAX_TIME_BLOCKS
    n_ranks = ranks.max() + 1
    return np.asarray(ranks * min(max_blocks, n_ranks) // n_ranks)[unit_indices]


def _assign_coarse_blocks(data: Data, seed: int) -> Index:
    """Use equal-count time bins for a single series, otherwise stratified folds."""
    design, blocks = data.table.design, np.zeros(len(data.y), np.intp)
    if design.order is not None and design.groups is None:
        ranks = np.searchsorted(np.sort(design.order), design.order)
        return np.unique(ranks * _MAX_COARSE_BLOCKS // len(ranks), return_inverse=True)[1]
    unordered = data.under(attrs.evolve(design, cv=None, order=None))
    for block, (_, rows) in enumerate(unordered.splits(seed, min(_MAX_COARSE_BLOCKS, len(blocks)))):
        blocks[rows] = block
    return blocks


def _count_sample_sizes(data: Data) -> dict[str, int]:
    """Count the sampling units by metric. "" is the default, limited by the rarest class."""
    units = _get_sampling_units(data.table.design)

    def count_units(rows: Mask | slice) -> int:
        return max(1, len(np.unique(units[rows])))

    n_units = count_units(slice(None))
    if data.task == Task.SURVIVAL:
        return {"": min(n_units, 2 * count_units(data.target.values[:, 1] > 0))}
    if not data.n_classes:
        return {"": n_units}
    counts = [count_units(data.y == k) for k in range(data.n_classes)]
    sizes = {"": min(n_units, len(counts) * min(counts)), "accuracy": n_units}
    if len(counts) == 2 and data.positive is not None:
        sizes |= {"sensitivity": counts[data.positive], "specificity": counts[1 - data.positive]}
    return sizes
