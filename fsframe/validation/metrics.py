"""The metric registry: resolve a `scoring` parameter to a function of cached predictions."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier

from fsframe.data.arrays import Index, Mask
from fsframe.data.data import Data
from fsframe.data.design import Split
from fsframe.data.target import Task
from fsframe.errors import RecipeError, suggest_choice
from fsframe.estimators.fitted import FittedModel
from fsframe.estimators.learner import Learner
from fsframe.estimators.models import is_ranker, make_model
from fsframe.kernels import Array
from fsframe.validation import formulas
from fsframe.validation.predictions import CachedPredictor, make_subset_model
from fsframe.validation.sampling import has_rare_class

_FORMULAS: dict[str, Callable[..., Array]] = {
    "accuracy": formulas.score_accuracy,
    "auc": formulas.score_macro_auc,
    "balanced_accuracy": formulas.score_balanced_accuracy,
    "concordance": formulas.score_concordance,
    "neg_brier": formulas.score_brier,
    "neg_log_loss": formulas.score_log_loss,
    "neg_mean_squared_error": formulas.score_squared_error,
    "r2": formulas.score_r2,
    "rmse": formulas.score_rmse,
    "roc_auc": formulas.score_binary_auc,
    "sensitivity": formulas.score_recall,
    "specificity": formulas.score_recall,
}
# The scikit-learn scorers that assume pos_label=1, as (metric, response method).
_POSITIVE_CLASS_METRICS = {
    "f1": (metrics.f1_score, "predict"),
    "precision": (metrics.precision_score, "predict"),
    "recall": (metrics.recall_score, "predict"),
    "jaccard": (metrics.jaccard_score, "predict"),
    "average_precision": (metrics.average_precision_score, ("decision_function", "predict_proba")),
    "neg_brier_score": (metrics.brier_score_loss, "predict_proba"),
}
_BINARY_NAMES = ("f1", "precision", "recall", "jaccard")
_NDCG = re.compile(r"ndcg(?:@([1-9]\d*))?")
_CLASSIFICATION_NAMES = re.compile(
    "accuracy|precision|recall|f1|auc|log_loss|brier|jaccard|matthews|likelihood_ratio"
    "|sensitivity|specificity"
)


@attrs.frozen(eq=False)
class Metric:
    """A metric for one target. Greater is better, except for "rmse".

    Attributes
    ----------
    scoring
        The name or the scorer that it was resolved from.
    """

    scoring: Any
    _function: Callable[[CachedPredictor, Array, Array | None, Mask], Array]

    @classmethod
    def from_scoring(cls, scoring: Any, data: Data, classes: Array) -> "Metric":
        """Resolve a `scoring` parameter, or raise `RecipeError` if it does not suit the target.

        Parameters
        ----------
        scoring
            A metric name, or a scorer with the signature `(model, X, y)`.
        data, classes
            The data, and the model's label for each of its class indices.

        Returns
        -------
        Metric
            For two classes, it refers to the positive class of `data`.
        """
        if callable(scoring):
            _check_signature(scoring, data)
            return cls(scoring, partial(_apply_scorer, scoring, True))
        if match := _NDCG.fullmatch(str(scoring)):
            _check_queries(scoring, data)
            ndcg = partial(formulas.score_ndcg, float(match[1] or np.inf))
            return cls(scoring, partial(_apply_formula, ndcg))
        _check_name(scoring, data)
        labels, positive = classes.tolist(), 1 if data.positive is None else data.positive
        is_multilabel = data.task == Task.SEVERAL and _CLASSIFICATION_NAMES.search(scoring)
        if scoring in _FORMULAS and not is_multilabel:
            formula = _FORMULAS[scoring]
            if formula is formulas.score_recall:
                index = positive if scoring == "sensitivity" else 1 - positive
                formula = partial(formula, labels[index])
            elif scoring == "neg_brier" and has_rare_class(data):
                formula = formulas.score_balanced_brier
            return cls(scoring, partial(_apply_formula, formula))
        scorer = metrics.get_scorer(scoring)
        if scoring in _POSITIVE_CLASS_METRICS and data.n_classes == 2:
            function, method = _POSITIVE_CLASS_METRICS[scoring]
            options = {"greater_is_better": "neg_" not in scoring, "pos_label": labels[positive]}
            scorer = metrics.make_scorer(function, response_method=method, **options)
        return cls(scoring, partial(_apply_scorer, scorer, False))

    @staticmethod
    def choose_scoring(estimator: Any, data: Data, splits: Sequence[Split]) -> str:
        """Name the metric that best separates column subsets for a model.

        Parameters
        ----------
        estimator
            An alias, a `Model` or a scikit-learn model.
        data, splits
            The data, and the splits on whose test rows the metric must be defined.

        Returns
        -------
        str
            "ndcg" for a ranker; otherwise it follows from the task.
        """
        if is_ranker(estimator):
            return "ndcg"
        if data.task == Task.SURVIVAL:
            return "concordance"
        if data.task == Task.SEVERAL:
            return "f1_micro" if is_classifier(Learner.of(estimator, data).model) else "r2"
        model = make_model(estimator, data)
        has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
        if data.n_classes == 2 and has_scores and all(np.ptp(data.y[test]) for _, test in splits):
            return "roc_auc"
        return "neg_brier" if data.n_classes else "neg_mean_squared_error"

    @property
    def uses_queries(self) -> bool:
        """Whether it ranks the rows within each group."""
        return isinstance(self.scoring, str) and bool(_NDCG.fullmatch(self.scoring))

    @property
    def name(self) -> str:
        """The name under which a result stores it."""
        return _get_name(self.scoring)

    def score_subsets(
        self,
        predictor: CachedPredictor,
        y: Array,
        weights: Array | None,
        subsets: Mask,
        groups: Index | None = None,
    ) -> Array:
        """Score the predictions on each of several subsets of the test rows.

        Parameters
        ----------
        predictor, y, weights
            The predictions, the target and the sample weights of the test rows.
        subsets
            (subsets, rows) masks. A scorer's `ValueError` propagates only from the first.
        groups
            The query of each test row, which NDCG requires.

        Returns
        -------
        ndarray
            One score per subset; NaN where it is undefined.
        """
        if self.uses_queries:
            if groups is None:
                raise RecipeError(f"scoring: {self.name!r} needs the group_by column of the rows")
            y = np.column_stack([y, groups])
        scores = self._function(predictor, y, weights, subsets)
        return np.where(np.isfinite(scores), scores, np.nan)

    def bind(
        self,
        model: FittedModel,
        X: Any,
        y: Any,
        weights: Array | None = None,
        groups: Index | None = None,
    ) -> Callable[[Mask], Array]:
        """Predict new rows once, and return a function that scores subsets of them.

        Parameters
        ----------
        model
            From `CrossValidator.fit_all`.
        X, y
            The new rows, and their class labels or `Target.values`.
        weights, groups
            The sample weight and the `group_by` code of each row, or None.

        Returns
        -------
        callable
            Maps (subsets, rows) masks to scores, as `Jackknife.compute_replicates` requires.
        """
        predictor = CachedPredictor(model.scored_estimator, model.encode_rows(X))
        return partial(
            self.score_subsets, predictor, model.encode_target(y), weights, groups=groups
        )


def _get_name(scoring: Any) -> str:
    return scoring if isinstance(scoring, str) else getattr(scoring, "__name__", None) or "score"


def _check_name(name: Any, data: Data) -> None:
    if name not in (names := [*_FORMULAS, "ndcg", *metrics.get_scorer_names()]):
        raise RecipeError(f"scoring: no metric is called {name!r}; {suggest_choice(name, names)}")
    prefix = f"scoring: {name!r} cannot be used for {data.task}"
    if (data.task == Task.SURVIVAL) != (name == "concordance"):
        raise RecipeError(f"{prefix}; a survival target requires 'concordance' or a custom scorer")
    supports_multilabel = data.task == Task.SEVERAL and name in metrics.get_scorer_names()
    if _CLASSIFICATION_NAMES.search(name) and not (data.n_classes or supports_multilabel):
        raise RecipeError(prefix)
    if name in ("roc_auc", "sensitivity", "specificity") and data.n_classes > 2:
        raise RecipeError(f"scoring: {name!r} requires two classes; use 'auc' or 'recall_macro'")
    if name in _BINARY_NAMES and (data.n_classes > 2 or supports_multilabel):
        raise RecipeError(
            f"scoring: {name!r} requires two classes; use '{name}_macro', '{name}_weighted' or "
            f"'{name}_micro'"
        )


def _check_queries(name: str, data: Data) -> None:
    if data.table.design.groups is None or data.table.design.copies:
        raise RecipeError(f"scoring: {name!r} needs queries; set group_by to their column")
    if data.task not in (Task.REGRESSION, Task.ORDINAL) or data.y.min() < 0:
        raise RecipeError(
            f"scoring: {name!r} needs relevance grades of 0 or more, with a ranker or "
            "task='regression'"
        )


def _check_signature(scorer: Any, data: Data) -> None:
    try:
        signature, name = inspect.signature(scorer), _get_name(scorer)
    except ValueError:  # compiled code
        return
    first_parameter = next(iter(signature.parameters), "")
    if re.fullmatch(r"y\d?|y_\w+|labels_true", first_parameter) or not _can_bind(signature):
        raise RecipeError(
            f"scoring: {name} is not a scorer, whose signature is (model, X, y). For a metric, "
            f"pass sklearn.metrics.make_scorer({name}), with greater_is_better=False if it is a "
            "loss, or a name such as 'neg_mean_absolute_error'"
        )
    if data.weights is not None and not _can_bind(signature, sample_weight=None):
        raise RecipeError(f"scoring: {name} cannot use sample_weight")


def _can_bind(signature: inspect.Signature, **kwargs: Any) -> bool:
    try:
        signature.bind("model", "X", "y", **kwargs)
    except TypeError:
        return False
    return True


def _apply_formula(
    formula: Any, predictor: CachedPredictor, y: Array, weights: Array | None, subsets: Mask
) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(formula(predictor, y, subsets * (1.0 if weights is None else weights)))


def _apply_scorer(
    scorer: Any,
    needs_features: bool,
    predictor: CachedPredictor,
    y: Array,
    weights: Array | None,
    subsets: Mask,
) -> Array:
    """A named scorer only passes X on to the model, so it gets row indices instead of a copy."""
    scores = np.full(len(subsets), np.nan)
    for i in np.flatnonzero(subsets.any(axis=1)):
        rows = np.flatnonzero(subsets[i])
        X = getattr(predictor.X, "iloc", predictor.X)[rows] if needs_features else rows
        kwargs = {} if weights is None else {"sample_weight": weights[rows]}
        try:
            scores[i] = scorer(make_subset_model(predictor, X, rows), X, y[rows], **kwargs)
        except ValueError:
            if i == 0:
                raise
    return scores
