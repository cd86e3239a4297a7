"""The methods of a selector whose stopping rule ends in a model, as scikit-learn's RFE has them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import attrs
import pandas as pd
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fsframe.config.assembly import assemble_plan
from fsframe.contracts.protocols import ModelRule
from fsframe.data.target import Task
from fsframe.errors import FsframeError
from fsframe.inputs.vectors import get_row_index
from fsframe.kernels import Array
from fsframe.selection.deployment import KEPT, Deployment
from fsframe.selection.holdout import evaluate_holdout
from fsframe.selection.result import Result

_Method = TypeVar("_Method")


def _require_method(name: str) -> Callable[[_Method], _Method]:
    """Decorate a method that exists only if the model has the method `name`, or may have it."""

    def has_method(selector: Any) -> bool:
        if selector._deployment is not None:
            return hasattr(selector._deployment.models[KEPT].estimator, name)
        return not hasattr(selector, "result_") and has_model_rule(selector)

    return cast(Callable[[_Method], _Method], available_if(has_method))


def has_model_rule(selector: Any) -> bool:
    try:
        return isinstance(assemble_plan(selector.get_params(deep=False)).stop, ModelRule)
    except FsframeError:  # `fit` reports it
        return False


class PredictionMixin:
    """For `Selector`. X is read as by `transform`, and converted as the training rows were."""

    result_: Result
    _deployment: Deployment | None = None

    @property
    def estimator_(self) -> Any:
        """With `prune`: the model, fitted on all rows and the kept features."""
        return self._get_deployment().models[KEPT].estimator

    @property
    def classes_(self) -> Array:
        """With `prune`: the class labels, in the order of the columns of `predict_proba`."""
        return self._get_deployment().models[KEPT].classes_

    @_require_method("predict")
    def predict(self, X: Any) -> Any:
        """With `prune`: predict from the kept features.

        Parameters
        ----------
        X : array, sparse matrix, data frame, dict or Series
            New rows in memory, or one row or a list of rows, with columns as for `transform`.

        Returns
        -------
        ndarray
            A class label or the predicted values for each row; of ordered levels, the rank from 0.
        """
        return self._get_deployment().target_encoder.decode(self._call_model("predict", X))

    @_require_method("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """With `prune`: predict the class probabilities.

        Parameters
        ----------
        X
            As for `predict`.

        Returns
        -------
        ndarray
            (rows, classes), in the order of `classes_`.
        """
        return self._call_model("predict_proba", X)

    @_require_method("decision_function")
    def decision_function(self, X: Any) -> Any:
        """With `prune`: compute the model's decision values.

        Parameters
        ----------
        X
            As for `predict`.

        Returns
        -------
        ndarray
            As the model gives them.
        """
        return self._call_model("decision_function", X)

    @_require_method("predict")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """With `prune`: return the model's own score, such as accuracy or R².

        Parameters
        ----------
        X, y, sample_weight
            New rows as for `predict`, with their target and optional weights.

        Returns
        -------
        float
            For survival or NDCG, the score of the rule's metric, which `evaluate` always uses.
        """
        deployment = self._get_deployment()
        model, table = deployment.models[KEPT], deployment.take_columns(X, self.result_.support)
        if model.task == Task.SURVIVAL or deployment.metric.uses_queries:
            kept = attrs.evolve(deployment, models={KEPT: model})
            return float(evaluate_holdout(kept, self.result_, X, y, sample_weight).score[KEPT])
        y = deployment.encode_target(y, get_row_index(X, table.shape[0]))
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        arguments = model.encode_rows(table), model.encode_target(y)
        return float(model.scored_estimator.score(*arguments, **options))

    @_require_method("predict")
    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> pd.DataFrame:
        """With `prune`: score the kept features against all features, on new rows.

        Parameters
        ----------
        X, y, sample_weight, groups
            New rows, as `fit` takes them in memory. X needs all candidates, and the column of
            `group_by`, or else of `order_by`, which the intervals respect.

        Returns
        -------
        DataFrame
            The rows "kept", "all" and, with `adjust_for` or `keep`, "covariates alone". Each has
            its `size` and `score` by the rule's `scoring`. `gain` is the kept features' score less
            this one. Both have 95% intervals in `_low` and `_high`; that of `gain` is paired.
        """
        return evaluate_holdout(self._get_deployment(), self.result_, X, y, sample_weight, groups)

    def _get_estimator_type(self) -> str | None:
        """Return the model's type, as RFE does: scorers and the default folds depend on it."""
        rule = getattr(self, "stop", None)
        model = getattr(rule, "estimator", None) if isinstance(rule, ModelRule) else None
        model = model if self._deployment is None else self._deployment.models[KEPT].estimator
        return get_tags(model).estimator_type if hasattr(model, "__sklearn_tags__") else None

    def _call_model(self, method: str, X: Any) -> Any:
        deployment = self._get_deployment()
        table = deployment.take_columns(X, deployment.supports[KEPT])
        return getattr(deployment.models[KEPT], method)(table)

    def _get_deployment(self) -> Deployment:
        check_is_fitted(self, "result_")
        if self._deployment is None:
            raise AttributeError("This selector has fitted no model; the recipe 'prune' does")
        return self._deployment
