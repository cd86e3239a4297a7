"""The adapter interface. Its defaults suit any estimator with scikit-learn's API."""

import ast
import inspect
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fsframe.data.arrays import Index
from fsframe.data.table import Table
from fsframe.errors import RecipeError
from fsframe.estimators import forms
from fsframe.kernels import Array


class Sample(NamedTuple):
    """Rows to fit or validate on. A ranker's rows are sorted by `queries`."""

    X: Any
    y: Array
    weights: Array | None = None
    queries: Index | None = None
    n_classes: int = 0

    def take(self, rows: Index) -> "Sample":
        arrays = {"y": self.y, "weights": self.weights, "queries": self.queries}
        subsets: Any = {name: values[rows] for name, values in arrays.items() if values is not None}
        return self._replace(X=forms.take_rows(self.X, rows), **subsets)

    def count_query_rows(self) -> Index:
        assert self.queries is not None
        return np.unique(self.queries, return_counts=True)[1]

    def compute_query_weights(self) -> Array | None:
        """Return the mean weight of each query's rows."""
        if self.weights is None:
            return None
        sizes = self.count_query_rows()
        return np.asarray(np.add.reduceat(self.weights, np.cumsum(sizes) - sizes) / sizes)


@attrs.frozen(eq=False)
class Adapter:
    """What the learner asks about one estimator, and how it fits it."""

    model: Any

    needs_class_ranks: ClassVar[bool] = False

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model.get_params(deep=False))

    @property
    def is_ranker(self) -> bool:
        """Whether `fit` needs `Sample.queries`."""
        return False

    @property
    def stops_early(self) -> bool:
        """Whether `fit` needs a validation sample."""
        return False

    @property
    def needs_survival(self) -> bool:
        """Whether `fit` needs (`event`, `time`) records."""
        return False

    @property
    def predicts_time(self) -> bool:
        """Whether a greater prediction means a longer survival, instead of a higher risk."""
        return False

    @property
    def is_shift_equivariant(self) -> bool:
        """Whether adding a constant to the target is known to add it to the predictions."""
        return False

    def prepare(self) -> None:
        """Set what repeated fits on folds require, such as tolerance of unseen levels."""

    def list_formats(
        self, table: Table, is_named: bool, keep_sparse: bool
    ) -> list[forms.InputFormat]:
        """Return the input formats to try. `is_named`: the model was given by name."""
        return forms.list_formats(self.model, table, is_named, keep_sparse)

    def parse_parameter(self, name: str, value: Any) -> Any:
        """Return a column-indexed parameter as a list or a mapping; None if it names no column."""
        return value if np.iterable(value) and not isinstance(value, str) else None

    def format_parameter(self, name: str, value: Any) -> Any:
        """Convert a remapped parameter to the form that the estimator accepts."""
        return value or None

    def adapt_to_features(self, n_features: int | None) -> Any:
        """Return the pipeline step to use once its parameters are remapped; None to skip it."""
        return self.model

    def found_no_columns(self, error: Exception) -> bool:
        """Return whether `error` says that the estimator got no column that it can use."""
        return False

    def fit(self, train: Sample, validation: Sample | None) -> None:
        name = None if train.weights is None else find_weight_parameter(self.model)
        weights = {} if train.weights is None else {name or "sample_weight": train.weights}
        self.model.fit(train.X, train.y, **weights)


class Booster(Adapter):
    """A gradient boosting library, whose estimators a recipe can name."""

    class_names: ClassVar[tuple[str, str, str]]  # the classifier, the regressor and the ranker
    defaults: ClassVar[Mapping[str, Any]]  # one thread is reproducible; folds run in parallel

    @classmethod
    def list_parameters(cls, estimator_class: type) -> Collection[str]:
        """Return the valid names, without those of files or hosts: a recipe may be untrusted."""
        raise NotImplementedError

    @property
    def is_ranker(self) -> bool:
        return any(cls.__name__ == self.class_names[2] for cls in type(self.model).__mro__)

    def get_parameter(self, *aliases: str) -> Any:
        """Return the value of the first of `aliases` that is set, or None."""
        params = self.params
        return next((params[name] for name in aliases if params.get(name) is not None), None)

    def list_formats(
        self, table: Table, is_named: bool, keep_sparse: bool
    ) -> list[forms.InputFormat]:
        origin = table.origin
        if origin and origin.is_sparse and keep_sparse:
            return [forms.as_sparse]
        takes_frame = getattr(self.model, "enable_categorical", True) or not table.categorical.any()
        is_frame = origin and origin.is_frame
        return [forms.as_typed_frame if is_frame and takes_frame else forms.as_matrix_with_nan]

    def parse_parameter(self, name: str, value: Any) -> Any:
        """Also parse the list syntax "(1,0)", "1,0", "[[0,1],[2]]" or "[0,1],[2]"."""
        if not isinstance(value, str) or value in ("", "()", "auto"):
            return super().parse_parameter(name, value)
        try:
            items = [*ast.literal_eval(f"[{value}]")]
        except (SyntaxError, ValueError):
            raise RecipeError(f"expected a list, got {value!r}") from None
        is_nested = name.startswith("interaction")
        is_wrapped = len(items) == 1 and np.iterable(items[0])
        is_wrapped = is_wrapped and (not is_nested or all(map(np.iterable, items[0])))
        return [*items[0]] if is_wrapped else items


def find_weight_parameter(model: Any) -> str | None:
    """Return the keyword by which `model.fit` takes sample weights, or None if it has none.

    A meta-estimator passes its `**fit_params` on, so its predictors must agree on the keyword.
    """
    if isinstance(model, Pipeline):
        keyword = find_weight_parameter(model[-1])
        return keyword and f"{model.steps[-1][0]}__{keyword}"
    if has_fit_parameter(model, "sample_weight"):
        return "sample_weight"
    if all(p.kind != p.VAR_KEYWORD for p in inspect.signature(model.fit).parameters.values()):
        return None
    children = [v for k, v in model.get_params().items() if "__" not in k and hasattr(v, "predict")]
    keywords = {find_weight_parameter(child) for child in children}
    return keywords.pop() if len(keywords) == 1 else None


def sign_times(records: Array) -> Array:
    """Return the label of a Cox loss: the rank of the time, negated if censored.

    The loss depends on the order only, and ranks are nonzero and exact as float32.
    """
    ranks = 1.0 + np.unique(records["time"], return_inverse=True)[1]
    return np.where(records["event"], ranks, -ranks)


def bound_times(records: Array, unbounded: float) -> Array:
    """Return the (rows, 2) label of an AFT loss. It takes logarithms, so a time of 0 is raised."""
    times = records["time"]
    times = np.maximum(times, times[times > 0].min(initial=1) / 2)
    return np.column_stack([times, np.where(records["event"], times, unbounded)])
