"""Held-out scores of a model on any subset of the columns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse
from sklearn import config_context

from fsframe.contracts.context import Context
from fsframe.data.arrays import Index, Mask, Scores
from fsframe.data.data import Data
from fsframe.data.design import Split
from fsframe.errors import FsframeError, RecipeError
from fsframe.estimators.fitted import FittedModel
from fsframe.estimators.learner import Learner
from fsframe.estimators.models import Model, as_relevance, is_ranker
from fsframe.kernels import Array
from fsframe.validation.jackknife import Estimate, Jackknife, check_defined
from fsframe.validation.metrics import Metric
from fsframe.validation.predictions import CachedPredictor
from fsframe.validation.sampling import has_rare_class

_LABEL_INVARIANT = ("accuracy", "auc", "balanced_accuracy", "neg_brier", "neg_log_loss", "roc_auc")
_CLASS_PARAMETERS = {"class_weight", "priors", "class_prior", "scale_pos_weight", "constant"}


@attrs.frozen(eq=False)
class CrossValidator:
    """A model and a metric on some columns. Greater scores are better.

    Attributes
    ----------
    learner
        The `Learner`: the unfitted model with its data.
    metric
        The `Metric`.
    seed
        Seeds every fit.
    """

    learner: Any
    metric: Metric
    seed: int
    _labels: Array | None = None  # the class labels, even if `learner` is fitted on codes

    @classmethod
    def from_data(
        cls,
        estimator: Any,
        scoring: Any,
        data: Data,
        context: Context,
        make_learner: Callable[[Any, Data], Any] = Learner.of,
    ) -> Self:
        """Create one, or raise `RecipeError` if the model or the metric does not suit the data.

        Parameters
        ----------
        estimator
            An alias, a `Model` or a scikit-learn model.
        scoring
            A metric name or a scorer; "rmse" is negated. None is accuracy, balanced accuracy if a
            class is rare, the negated mean squared error, or NDCG for a ranker.
        data, context
            The data, and the context that provides the seed and receives notices.
        make_learner
            Creates `learner` from the estimator and the data.

        Returns
        -------
        CrossValidator
            On all columns.
        """
        if is_ranker(estimator):
            data, scoring = as_relevance(data), scoring or "ndcg"
        if not scoring:
            accuracy = "balanced_accuracy" if has_rare_class(data) else "accuracy"
            scoring = accuracy if data.n_classes else "neg_mean_squared_error"
        scoring = "neg_root_mean_squared_error" if scoring == "rmse" else scoring
        labels = data.labels
        if scoring in _LABEL_INVARIANT and _is_label_invariant(estimator):
            data = attrs.evolve(data, labels=None)  # so that tie-breaking ignores the labels too
        learner = make_learner(estimator, data)
        if learner.remark:
            context.notice(learner.remark)
        metric = Metric.from_scoring(scoring, data, learner.classes)
        return cls(learner, metric, context.seed("model"), labels)

    def take_columns(self, columns: Index) -> Self:
        """Restrict the model to some columns.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        CrossValidator
            On these columns, followed by the forced ones.
        """
        forced = np.flatnonzero(self.learner.data.forced)
        return attrs.evolve(self, learner=self.learner.take(np.r_[columns, forced]))

    def fit_predict(self, split: Split, fold: int = 0) -> CachedPredictor:
        """Fit the model on the training rows. A subclass may predict by other means.

        Parameters
        ----------
        split, fold
            The (train, test) row indices, and the index of that split.

        Returns
        -------
        CachedPredictor
            For the test rows.
        """
        train, test = split
        return CachedPredictor(self.learner.fit(train, self.seed), self.learner.features(test))

    def fit_all(self, labels: Sequence[Any] | None = None) -> FittedModel:
        """Fit the model on all rows and the user's class labels, to predict new rows.

        Parameters
        ----------
        labels
            The label to report for each class code; by default `Data.labels`.

        Returns
        -------
        FittedModel
            `metric.bind` scores it.
        """
        data = attrs.evolve(self.learner.data, labels=self._labels)
        fitted: FittedModel = attrs.evolve(self.learner, data=data).fit_all(self.seed, labels)
        return fitted

    def score_subsets(
        self, predictor: CachedPredictor, test: Index, subsets: Mask | None = None
    ) -> Array:
        """Score the predictions of `fit_predict`.

        Parameters
        ----------
        predictor, test
            The predictions, and the indices of their rows.
        subsets
            (subsets, test rows) masks. None is a single subset of all test rows.

        Returns
        -------
        ndarray
            One score per subset; NaN where it is undefined.
        """
        data, y = self.learner.data, self.learner.y[test]
        weights = None if data.weights is None else data.weights[test]
        groups = None if data.table.design.groups is None else data.table.design.groups[test]
        subsets = np.ones((1, len(test)), bool) if subsets is None else subsets
        try:
            with config_context(**self.learner.config):
                return self.metric.score_subsets(predictor, y, weights, subsets, groups)
        except FsframeError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            message = f"scoring: {self.metric.name} cannot be computed on held-out rows: {error}"
            raise RecipeError(message) from error

    def score_folds(self, splits: Sequence[Split], context: Context) -> Scores:
        """Fit and score each split in parallel, without the cost of an interval.

        Parameters
        ----------
        splits, context
            The splits from `Data.splits`, and the context that provides the threads.

        Returns
        -------
        ndarray
            One score per split; NaN where it is undefined, and `InputError` if all are.
        """

        def score_fold(fold: int) -> Array:
            return self.score_subsets(self.fit_predict(splits[fold], fold), splits[fold][1])

        scores = np.concatenate(context.map(score_fold, range(len(splits))))
        check_defined(scores, self.metric.name)
        return scores

    def estimate_score(self, jackknife: Jackknife, context: Context) -> Estimate:
        """Fit and score each split in parallel, with jackknife replicates.

        Parameters
        ----------
        jackknife, context
            The splits with their blocks, and the context that provides the threads.

        Returns
        -------
        Estimate
            The mean score, with its variance and interval.
        """

        def score_fold(fold: int) -> Array:
            split = jackknife.splits[fold]
            score = partial(self.score_subsets, self.fit_predict(split, fold), split[1])
            return jackknife.compute_replicates(fold, score)

        replicates = context.map(score_fold, range(len(jackknife.splits)))
        return Estimate(jackknife, np.array(replicates), self.metric.name)

    def compute_permutation_importance(
        self, split: Split, feature_groups: Index, seed: int, n_repeats: int
    ) -> Scores:
        """Compute the fall in the test score when each feature group is permuted.

        Parameters
        ----------
        split
            The (train, test) row indices.
        feature_groups
            Each column's group, from 0; -1 for a column that is never permuted.
        seed, n_repeats
            The seed and the number of the permutations, which respect the design.

        Returns
        -------
        ndarray
            The mean fall for each group.
        """
        predictor, test, learner = self.fit_predict(split), split[1], self.learner
        [baseline], losses = self.score_subsets(predictor, test), np.zeros(feature_groups.max() + 1)
        for order in learner.data.table.design.take(test).permutations(seed, np.arange(n_repeats)):
            for group in range(len(losses)):
                X = _permute_features(predictor.X, feature_groups[learner.owner] == group, order)
                [score] = self.score_subsets(CachedPredictor(predictor.model, X), test)
                losses[group] += baseline - score
        return losses / n_repeats


def _is_label_invariant(estimator: Any) -> bool:
    if isinstance(estimator, Model):
        return not any(name in _CLASS_PARAMETERS or "monoton" in name for name in estimator.params)
    return estimator is None or isinstance(estimator, str)


def _permute_features(X: Any, features: Mask, row_order: Index) -> Any:
    if sparse.issparse(X):
        permuted = (X.multiply(~features) + X[row_order].multiply(features)).tocsr()
        permuted.eliminate_zeros()
        return permuted
    if not hasattr(X, "iloc"):
        return np.where(features, X[row_order], X)
    permuted = X.copy(deep=False)
    for j in np.flatnonzero(features):
        permuted.isetitem(j, X.iloc[:, j].array.take(row_order))
    return permuted
