"""Pair an estimator with data in an input format that it accepts, for any column subset."""

import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.utils import get_tags

from fsframe.contracts.cloning import clone_estimator
from fsframe.data.arrays import Index, Mask
from fsframe.data.data import Data
from fsframe.data.target import MultiOutputTarget, Survival, Task
from fsframe.errors import FsframeError, InputError, RecipeError, format_items
from fsframe.estimators import forms
from fsframe.estimators.adapters import Adapter, Sample, get_adapter
from fsframe.estimators.column_subset import ColumnSubset
from fsframe.estimators.fitted import FittedModel, make_survival_records
from fsframe.estimators.fitting import TargetDecoder
from fsframe.estimators.models import (
    Model,
    as_relevance,
    final_step,
    fit_small_sample,
    is_cox_alias,
    is_ranker,
    make_model,
    seed_model,
)
from fsframe.estimators.row_reader import RowReader
from fsframe.estimators.subsets import find_used_features, list_text_columns, remap_parameters
from fsframe.kernels import Array

_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS = 100, 5  # affect speed only: a failure is retried on all rows
_MODEL_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
_LIBRARY_ERRORS = ("CatBoostError", "LightGBMError")  # these derive from Exception
_EARLY_STOPPING_FOLDS = 5  # one of them validates, as in the usual 80/20 split
_MAX_OFFSET = 1e4
"""The mean of a target, in standard deviations, at which float32 labels keep only three digits."""
_trial_lock = threading.Lock()  # warning filters are process-wide


@attrs.frozen(eq=False)
class Learner:
    """An estimator and its data, in an input format that it accepts. Construct it with `of`.

    Attributes
    ----------
    model
        Unfitted. Its column-indexed parameters refer to the full input table.
    data
        The columns to fit on.
    remark
        A notice with the cause, if a trial fit on the original frame failed.
    config
        The caller's scikit-learn settings, which other threads do not inherit.
    """

    model: Any
    data: Data
    remark: str | None
    config: Mapping[str, Any]
    _form: forms.InputFormat

    @classmethod
    def of(cls, estimator: Any, data: Data, *, keep_sparse: bool = False) -> "Learner":
        """Choose the accepted input format closest to the original, by a trial fit if needed.

        Parameters
        ----------
        estimator
            An alias, a `Model` or a scikit-learn model.
        data
            Its task, weights and columns must suit the model, or `RecipeError` is raised.
        keep_sparse
            Whether a sparse table stays sparse when the model accepts sparse input.

        Returns
        -------
        Learner
            For all columns of `data`.
        """
        model, is_named = _build_model(estimator, data), isinstance(estimator, str | Model)
        data = as_relevance(data) if is_ranker(model) else data
        form, *fallbacks = get_adapter(model).list_formats(data.table, is_named, keep_sparse)
        if is_named and form is forms.as_sparse and "scale__with_mean" in model.get_params():
            model.set_params(scale__with_mean=False)
        learner = cls(model, data, None, get_config() | {"enable_metadata_routing": False}, form)
        return learner._choose_format([form, *fallbacks]) if fallbacks else learner

    def take(self, columns: Index) -> "Learner":
        """Return the learner restricted to `columns`.

        Parameters
        ----------
        columns
            Column indices in `data`.

        Returns
        -------
        Learner
            With column lists and per-column parameters remapped to the subset.
        """
        if np.array_equal(columns, np.arange(self.data.table.n_columns)):
            return self
        return attrs.evolve(self, data=self.data.take(columns))

    @cached_property
    def _input(self) -> forms.ModelInput:
        return self._form(self.data.table)

    @property
    def owner(self) -> Index:
        """The column index in `data` of each of the model's features."""
        return self._input.owner

    @property
    def read(self) -> Mask:
        """Mask of the columns that a leading `ColumnTransformer` does not drop."""
        with self.running():
            used = find_used_features(self.unfitted(), self._input.X)
        return np.asarray(np.bincount(self.owner, used, self.data.table.n_columns) > 0)

    @property
    def is_text(self) -> Mask:
        """Mask of the columns that the model reads as free text, which `data` codes as levels."""
        if (origin := self.data.table.origin) is None:
            return np.zeros(self.data.table.n_columns, bool)
        keys = list_text_columns(self.model)
        columns = zip(origin.names, origin.positions, strict=True)
        return np.array([name in keys or j in keys for name, j in columns], bool)

    @cached_property
    def y(self) -> Array:
        """The target for scorers: original labels, (`event`, `time`) records, or numbers."""
        target, labels = self.data.target, self.data.labels
        if isinstance(target, Survival):
            return make_survival_records(target.values)
        if isinstance(target, MultiOutputTarget):
            return target.values.astype(int if is_classifier(self.model) else float)
        return self.data.y if labels is None else self.classes[self.data.y]

    @property
    def classes(self) -> Array:
        """The label that the fitted model predicts for each class code."""
        return np.arange(self.data.n_classes) if self.data.labels is None else self.data.labels

    @property
    def _adapter(self) -> Adapter:
        return get_adapter(final_step(self.model))

    def features(self, rows: Index) -> Any:
        """Return `rows` in the model's input format.

        Parameters
        ----------
        rows
            Row indices.

        Returns
        -------
        data frame, array or sparse array
            A copy.
        """
        return forms.take_rows(self._input.X, rows)

    def check(self) -> None:
        """Raise `RecipeError` if a model parameter cannot be remapped to a column subset."""
        self.take(np.arange(min(1, self.data.table.n_columns))).unfitted()

    def unfitted(self) -> Any:
        """Return a clone of the model with its parameters remapped to the current columns."""
        origin, labels = self.data.table.origin, getattr(self._input.X, "columns", None)
        subset = None
        if origin:
            subset = ColumnSubset(origin.all_names, origin.positions[self.owner], labels)
        remap_parameters(model := clone_estimator(self.model), subset)
        return model

    def fit(self, rows: Index, seed: int, X: Any = None) -> Any:
        """Fit a clone of the model, tolerating few rows and absent classes.

        A model with early stopping trains on about 80% of `rows`, and validates on the others.

        Parameters
        ----------
        rows
            Row indices.
        seed
            For each `random_state` that is None.
        X
            Overrides `features(rows)`.

        Returns
        -------
        estimator
            Fitted. A dummy estimator if the target is constant or the model uses no feature.
        """
        X = self.features(rows) if X is None else X
        weights = None if self.data.weights is None else self.data.weights[rows]
        queries = self.data.table.design.groups if self._adapter.is_ranker else None
        queries = None if queries is None else queries[rows]
        with self.running():
            model, y = seed_model(self.unfitted(), seed), self._get_target(rows)
            is_constant = not y.dtype.names and (y == y[0]).all()
            if is_constant or not find_used_features(model, X).any():
                return self._fit_dummy(X, y, weights)
            encoded, labels, offset = self._encode_target(y)
            sample = Sample(X, encoded, weights, queries, self.data.n_classes)
            try:
                fit_small_sample(model, *self._split_sample(sample, rows, seed))
            except Exception as error:
                if not self._adapter.found_no_columns(error):
                    raise
                return self._fit_dummy(X, y, weights)
        is_encoded = offset or labels is not None
        return TargetDecoder.from_model(model, labels, offset) if is_encoded else model

    def fit_all(self, seed: int, labels: Sequence[Any] | None = None) -> FittedModel:
        """Fit a clone of the model on all rows, to predict new rows.

        Parameters
        ----------
        seed
            For each `random_state` that is None.
        labels
            The label to report for each class code of `data`; by default `data.labels`.

        Returns
        -------
        FittedModel
            It holds no rows, unless the estimator does, as k-NN and kernel methods do.
        """
        model = self.fit(np.arange(len(self.data.y)), seed)
        reader = RowReader.from_table(self.data.table, self._form is forms.as_imputed_matrix)
        reported = self.classes if self.data.labels is None else self.data.labels
        if labels is not None and self.data.n_classes:
            reported = pd.Index(labels, tupleize_cols=False).to_numpy()
        encode, config = self._input.encode, self.config
        return FittedModel(model, self.data.task, reader, encode, self.classes, reported, config)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Apply `config`, and convert the model's errors to a `RecipeError` that names it."""
        try:
            with config_context(**self.config):
                yield
        except FsframeError:
            raise
        except Exception as error:
            if not isinstance(error, _MODEL_ERRORS) and type(error).__name__ not in _LIBRARY_ERRORS:
                raise
            origin = self.data.table.origin
            columns = f"the columns {format_items(origin.names, 4)}" if origin else "these columns"
            cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
            if isinstance(error, LookupError) or re.search("column|feature", cause):
                cause += ". The model must accept any column subset that includes `keep`"
            name = type(self.model).__name__
            raise RecipeError(f"{name} failed on {columns} with {cause}") from error

    def _get_target(self, rows: Index) -> Array:
        """Return the target of `rows`. A regressor fits survival data by martingale residuals."""
        takes_records = self._adapter.needs_survival or not is_regressor(self.model)
        if self.data.task != Task.SURVIVAL or takes_records:
            return self.y[rows]
        subset = self.data.take_rows(rows)
        return subset.about(subset.target).y

    def _fit_dummy(self, X: Any, y: Array, weights: Array | None) -> Any:
        model = DummyClassifier() if self.data.n_classes else DummyRegressor()
        return model.fit(X, np.zeros(len(y)) if y.dtype.names else y, weights)

    def _encode_target(self, y: Array) -> tuple[Array, Array | None, float]:
        """Return the target to fit, with the labels or the offset that decode its predictions."""
        if self.data.n_classes and self._adapter.needs_class_ranks:
            labels = np.sort(self.classes)
            if labels.dtype.kind == "b" or not np.array_equal(labels, np.arange(len(labels))):
                return labels.searchsorted(y), labels, 0
        is_regression = self.data.task == Task.REGRESSION and self._adapter.is_shift_equivariant
        if is_regression and abs(y.mean()) > _MAX_OFFSET * y.std():
            return y - y.mean(), None, y.mean()
        return y, None, 0

    def _split_sample(self, sample: Sample, rows: Index, seed: int) -> list[Sample]:
        """Return the training sample and, for early stopping, the validation sample."""
        parts = [np.arange(len(rows))]
        if self._adapter.stops_early:
            parts = [*_split_for_early_stopping(self.data.take_rows(rows), seed)]
        elif sample.queries is None:
            return [sample]
        if sample.queries is not None:
            parts = [part[np.argsort(sample.queries[part], kind="stable")] for part in parts]
        return [sample.take(part) for part in parts]

    def _choose_format(self, candidates: list[forms.InputFormat]) -> "Learner":
        """Return the learner with the first format that fits a row sample or, failing that, all."""
        sample, errors = self.data.take_rows(_select_trial_rows(self.data)), list[FsframeError]()
        for form in candidates:
            learner = attrs.evolve(self, form=form)
            if attrs.evolve(learner, data=sample)._try_fit() and (error := learner._try_fit()):
                errors.append(error)
            elif form is forms.as_imputed_matrix and candidates[0] is forms.as_original_frame:
                return attrs.evolve(learner, remark=_describe_fallback(errors[0]))
            else:
                return learner
        raise errors[0]

    def _try_fit(self) -> FsframeError | None:
        rows = np.arange(len(self.data.y))
        with _trial_lock, warnings.catch_warnings(action="ignore"):
            try:
                fitted = self.fit(rows, 0)
                with self.running():
                    fitted.predict(self.features(rows))
            except FsframeError as error:
                return error
        return None


def _build_model(estimator: Any, data: Data) -> Any:
    """Return an unseeded model, wrapped for multi-output targets if it lacks native support."""
    if is_cox_alias(estimator, data):
        estimator = (Model(estimator) if isinstance(estimator, str) else estimator).build(data.task)
    target = data.target
    if not isinstance(target, MultiOutputTarget):
        return make_model(estimator, data, None)
    may_classify = target.is_binary.all() and hasattr(estimator, "__sklearn_tags__")
    classifies = may_classify and not isinstance(estimator, type) and is_classifier(estimator)
    model = make_model(estimator, attrs.evolve(data, n_classes=2) if classifies else data, None)
    if get_tags(final_step(model)).target_tags.multi_output:
        return model
    wrapper = MultiOutputClassifier if classifies else MultiOutputRegressor
    if final_step(model) is model:
        return wrapper(model)
    return model.set_params(**{model.steps[-1][0]: wrapper(model[-1])})


def _split_for_early_stopping(data: Data, seed: int) -> tuple[Index, Index]:
    """Hold out whole subjects, or the latest period; every class is among the training rows."""
    design = attrs.evolve(data.table.design, cv=None)
    n_folds = min(_EARLY_STOPPING_FOLDS, design.n_rows)
    try:
        train, test = data.under(design).splits(seed, n_folds)[-1]
    except InputError:  # the first fold of a time split may train on a single period
        train, test = data.under(attrs.evolve(design, order=None)).splits(seed, n_folds)[-1]
    if data.n_classes:
        is_known = np.isin(data.y[test], data.y[train])
        train, test = np.r_[train, test[~is_known]], test[is_known]
    if not (len(train) and len(test)):
        raise InputError(f"Early stopping cannot split a fold's {design.n_rows} training rows")
    return train, test


def _select_trial_rows(data: Data) -> Index:
    """Return a row sample that covers every class, the target's extremes and missing values."""
    strided = np.arange(0, len(data.y), 1 + len(data.y) // _TRIAL_ROWS)
    classes = [np.flatnonzero(data.y == c)[:_TRIAL_ROWS_PER_CLASS] for c in range(data.n_classes)]
    extremes = np.array([data.y.argmin(), data.y.argmax()])
    incomplete = forms.find_incomplete_rows(data.table)
    return np.unique(np.concatenate([strided, extremes, incomplete, *classes]))


def _describe_fallback(error: FsframeError) -> str:
    """The error's message is omitted, since it may quote a value of the data."""
    error_type = type(error.__cause__ or error).__name__
    return (
        f"The model cannot take the frame unencoded ({error_type}), so categories were "
        "one-hot encoded and missing numbers were imputed with the median."
    )
