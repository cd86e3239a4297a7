"""The user's model, fitted on the kept features and on the baselines that they are compared to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.contracts.context import Context
from fsframe.contracts.protocols import ModelRule
from fsframe.data.arrays import Mask
from fsframe.errors import InputError, RecipeError
from fsframe.estimators.fitted import FittedModel
from fsframe.inputs.anndata import is_anndata
from fsframe.inputs.problem import Problem
from fsframe.inputs.streams.lazy import is_lazy
from fsframe.inputs.target_encoder import TargetEncoder
from fsframe.selection.result import Result
from fsframe.selection.serving import convert_row_to_frame, is_row, take_selected_columns
from fsframe.validation import CrossValidator, Metric

KEPT, ALL, COVARIATES = "kept", "all", "covariates alone"

_IS_ENABLED = ContextVar("deployment enabled", default=True)


@contextmanager
def skip_deployment(is_skipped: bool = True) -> Iterator[None]:
    """Skip the final models, for fits of which only the result is read."""
    token = _IS_ENABLED.set(not is_skipped)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


@attrs.frozen(eq=False)
class Deployment:
    """A model and a mask of the input columns for each subset. It holds no rows."""

    models: dict[str, FittedModel]
    supports: dict[str, Mask]
    features: list[Any]
    named: bool | None
    metric: Metric
    target_encoder: TargetEncoder
    positive: int | None

    def take_columns(self, X: Any, support: Mask, role: str = "selected") -> Any:
        if is_anndata(X) or is_lazy(X):
            raise InputError(
                f"X must be a data frame or an array in memory, not {type(X).__name__}"
            )
        X = convert_row_to_frame(X) if is_row(X) else X
        X = pd.DataFrame(X) if isinstance(X, list) and X and is_row(X[0]) else X
        return take_selected_columns(X, self.features, support, self.named, role)

    def encode_target(self, y: Any, index: "pd.Index[Any]") -> Any:
        """Return `y` as `Metric.bind` takes it."""
        target = self.target_encoder.encode(y, index)
        labels = np.fromiter(self.target_encoder.labels, object)
        return labels[target.values] if target.n_classes else target.values


def fit_deployment(
    rule: object, problem: Problem, result: Result, positive: Any, context: Context
) -> Deployment | None:
    """Fit the rule's model on all rows, once for each distinct subset; None if it has no model."""
    if not (isinstance(rule, ModelRule) and _IS_ENABLED.get()):
        return None
    data, positions = problem.data, problem.positions
    validator: CrossValidator = rule.build_validator(data, context)
    subsets = {KEPT: result.support[positions], ALL: np.ones(len(positions), bool)}
    subsets |= {COVARIATES: data.forced} if data.forced.any() else {}
    distinct = {mask.tobytes(): mask for mask in subsets.values()}

    def fit_subset(mask: Mask) -> FittedModel | None:
        learner = validator.learner.take(np.flatnonzero(mask))  # in the order of `transform`
        labels = problem.target.labels if data.n_classes else None
        try:
            return attrs.evolve(validator, learner=learner).fit_all(labels)
        except RecipeError:  # a model such as PCA may need more columns than the covariates
            if mask.sum() >= subsets[KEPT].sum():
                raise
            return None

    fits = dict(zip(distinct, context.map(fit_subset, [*distinct.values()]), strict=True))
    models = {name: fit for name, mask in subsets.items() if (fit := fits[mask.tobytes()])}
    indices = np.arange(len(problem.names))
    return Deployment(
        models,
        {name: np.isin(indices, positions[mask]) for name, mask in subsets.items()},
        problem.names,
        result.named,
        validator.metric,
        TargetEncoder.from_target(problem.target, data.task, positive),
        data.positive,
    )
