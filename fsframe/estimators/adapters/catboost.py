"""The adapter of CatBoost."""

import inspect
import re
from collections.abc import Collection, Mapping
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from fsframe.data.table import Table
from fsframe.errors import RecipeError
from fsframe.estimators import forms
from fsframe.estimators.adapters.base import Booster, Sample, bound_times, sign_times
from fsframe.estimators.column_subset import ColumnSubset

_FILES = re.compile("file|_dir|_borders|snapshot")
_EQUIVARIANT_LOSSES = ("None", "RMSE", "MAE", "Quantile", "Huber", "Expectile", "LogCosh", "Lq")
_VERBOSITY = ("verbose", "silent", "logging_level")
_EARLY_STOPPING = ("early_stopping_rounds", "od_wait", "od_pval", "od_type", "use_best_model")
_PER_FEATURE_TEXT = ("per_float_feature_quantization", "per_feature_ctr")  # as "2:border_count=9"


class CatBoost(Booster):
    class_names = ("CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker")
    defaults: ClassVar[Mapping[str, Any]] = {"thread_count": 1}

    @classmethod
    def list_parameters(cls, estimator_class: type) -> Collection[str]:
        names = inspect.signature(estimator_class).parameters
        return {name for name in names if not _FILES.search(name)} | {"allow_writing_files"}

    @property
    def loss(self) -> str:
        return str(self.get_parameter("loss_function", "objective")).partition(":")[0]

    @property
    def stops_early(self) -> bool:
        params = self.params
        return any(map(params.get, _EARLY_STOPPING)) and not params.get("eval_fraction")

    @property
    def needs_survival(self) -> bool:
        return self.loss in ("Cox", "SurvivalAft")

    @property
    def predicts_time(self) -> bool:
        return self.loss == "SurvivalAft"

    @property
    def is_shift_equivariant(self) -> bool:
        return not self.is_ranker and self.loss in _EQUIVARIANT_LOSSES

    def prepare(self) -> None:
        self.model.set_params(allow_writing_files=False)
        if self.get_parameter("save_snapshot"):
            self.model.set_params(save_snapshot=False)
        if self.get_parameter(*_VERBOSITY) is None:
            self.model.set_params(logging_level="Silent")

    def list_formats(
        self, table: Table, is_named: bool, keep_sparse: bool
    ) -> list[forms.InputFormat]:
        declared = [self.params.get(name, ()) for name in ("cat_features", "text_features")]
        if not (origin := table.origin) or not (origin.is_frame or any(map(len, declared))):
            return super().list_formats(table, is_named, keep_sparse)
        columns = ColumnSubset(origin.all_names, origin.positions)
        try:
            categorical, text = map(columns.find_indices, declared)
        except RecipeError as error:
            raise RecipeError(f"cat_features or text_features: {error}") from None
        return [partial(forms.as_string_frame, categorical, text)]

    def parse_parameter(self, name: str, value: Any) -> Any:
        """A per-feature value may be "age:1,3:-1", and a list may omit the last features."""
        if name in _PER_FEATURE_TEXT or (isinstance(value, str) and ":" in value):
            entries = value.split(",") if isinstance(value, str) else value
            pairs = (entry.split(":", 1) for entry in entries)
            convert = str if name in _PER_FEATURE_TEXT else float
            return {int(key) if key.isdigit() else key: convert(text) for key, text in pairs}
        value = super().parse_parameter(name, value)
        is_per_feature = isinstance(value, list | tuple) and not name.endswith("_features")
        return dict(enumerate(value)) if is_per_feature else value

    def format_parameter(self, name: str, value: Any) -> Any:
        """Return tuples or text, since a meta-estimator cannot clone a list or a dict."""
        if name.endswith("_features"):
            return tuple(value)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        if name in _PER_FEATURE_TEXT:
            return tuple(f"{key}:{text}" for key, text in pairs if text)
        return ",".join(f"{key}:{number:.15g}" for key, number in pairs) or ()

    def found_no_columns(self, error: Exception) -> bool:
        return "All features are either constant or ignored" in str(error)

    def fit(self, train: Sample, validation: Sample | None) -> None:
        """Also declare the categorical columns that `cat_features` omits."""
        if hasattr(train.X, "columns"):
            declared = self.params.get("cat_features", ())
            indices = {train.X.columns.get_loc(k) if isinstance(k, str) else k for k in declared}
            indices.update(np.flatnonzero(train.X.dtypes == "category").tolist())
            self.model.set_params(cat_features=tuple(sorted(indices)))
        eval_set = validation and self._make_pool(validation)
        self.model.fit(self._make_pool(train), eval_set=eval_set)

    def _make_pool(self, sample: Sample) -> Any:
        params, y = self.params, sample.y
        if self.needs_survival:
            y = bound_times(y, -1) if self.predicts_time else sign_times(y)
        names = ("cat_features", "text_features", "embedding_features")
        options: dict[str, Any] = {name: [*params[name]] for name in names if name in params}
        if not self.is_ranker:
            options["weight"] = sample.weights
        elif (weights := sample.compute_query_weights()) is not None:
            options["group_weight"] = np.repeat(weights, sample.count_query_rows())
        return import_module("catboost").Pool(sample.X, y, group_id=sample.queries, **options)
