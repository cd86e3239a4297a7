"""The held-out score of any subset of the columns, for a rule that searches over subsets."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import attrs
import numpy as np

from fsframe.contracts.context import Context
from fsframe.data.arrays import Scores, validate_indices
from fsframe.data.data import Data
from fsframe.validation.cross_validator import CrossValidator
from fsframe.validation.jackknife import Estimate, Jackknife
from fsframe.validation.linear import LinearValidator
from fsframe.validation.metrics import Metric


@attrs.frozen(eq=False)
class SubsetScorer:
    """Scores column subsets on fixed splits. Greater scores are better.

    A subset is any collection of column indices, and may be empty. Forced columns enter every
    model. Scores that guided a search are optimistic for the subset that it found.

    Attributes
    ----------
    validator, jackknife, context
        The model with its metric, the splits with their blocks, and the source of the threads.
    """

    validator: CrossValidator
    jackknife: Jackknife
    context: Context
    _cache: dict[frozenset[int], float] = attrs.field(factory=dict, init=False)

    @classmethod
    def from_data(
        cls, estimator: Any, scoring: Any, data: Data, context: Context, n_folds: int = 5
    ) -> Self:
        """Create one, or raise `RecipeError` if the model or the metric does not suit the data.

        Parameters
        ----------
        estimator
            An alias, a `Model` or a scikit-learn model.
        scoring
            A metric name or a scorer. None is that of `Metric.choose_scoring`.
        data, context
            The data, and the context that provides the seeds and the threads.
        n_folds
            The number of folds, unless the selector has a `cv`.

        Returns
        -------
        SubsetScorer
            With splits that respect the design.
        """
        splits = data.splits(context.seed("folds"), n_folds)
        scoring = scoring or Metric.choose_scoring(estimator, data, splits)
        validator = CrossValidator.from_data(estimator, scoring, data, context)
        if LinearValidator.supports(validator):
            validator = LinearValidator(*attrs.astuple(validator, recurse=False))
        jackknife = Jackknife.from_data(data, splits, context.seed("blocks"), coarse=True)
        return cls(validator, jackknife, context)

    def compute_scores(self, subsets: Sequence[Collection[int]]) -> Scores:
        """Cross-validate the subsets in parallel. A subset that was scored before is not refitted.

        Parameters
        ----------
        subsets
            Column indices for each subset.

        Returns
        -------
        ndarray of float
            For each subset, the mean over the folds on which the metric is defined.
        """

        def compute_score(subset: frozenset[int]) -> float:
            splits, context = self.jackknife.splits, self.context.quiet()
            return float(np.nanmean(self._take_columns(subset).score_folds(splits, context)))

        keys = [*map(self._normalize_subset, subsets)]
        missing = [key for key in dict.fromkeys(keys) if key not in self._cache]
        self._cache.update(zip(missing, self.context.map(compute_score, missing), strict=True))
        return np.array([self._cache[key] for key in keys])

    def estimate_score(self, subset: Collection[int]) -> Estimate:
        """Cross-validate one subset with jackknife replicates.

        Parameters
        ----------
        subset
            Column indices.

        Returns
        -------
        Estimate
            Subtract another of this scorer's for a paired difference with its standard error.
        """
        validator = self._take_columns(self._normalize_subset(subset))
        return validator.estimate_score(self.jackknife, self.context.quiet())

    def _normalize_subset(self, subset: Collection[int]) -> frozenset[int]:
        """Validate the indices, and drop the forced columns, which `take_columns` appends."""
        forced = self.validator.learner.data.forced
        columns = validate_indices("subset", subset, len(forced))
        return frozenset(columns[~forced[columns]].tolist())

    def _take_columns(self, subset: frozenset[int]) -> CrossValidator:
        return self.validator.take_columns(np.array(sorted(subset), np.intp))
