"""Total gain of gradient-boosted trees, fitted on bin codes and so independent of units."""

from typing import Any

import numpy as np

from fsframe import (
    N_BINS,
    Component,
    Context,
    Data,
    Index,
    Scores,
    Table,
    component,
    parameter,
    require,
    require_memory,
)
from fsframe.kernels import Array
from fsframe.validation import limit_rows
from fsframe_plugins.importance.forest import Forest
from fsframe_plugins.numerics.class_limit import check_class_limit
from fsframe_plugins.numerics.matrices import standardize_columns

MAX_COLUMNS = 2**13
"""Boosters scan every bin of every column at each node. Above this column count (shadows included),
the built-in forest screens the columns first. Each tree then samples columns and uses fewer bins,
so that the best-fitting noise column does not win every split."""


@component
class Booster(Component):
    """Base class with the parameters shared by LightGBM and XGBoost."""

    n_trees: int = parameter(100, least=1)
    learning_rate: float = parameter(0.1, above=0)
    max_depth: int = parameter(5, least=1, most=16)
    column_share: float = parameter(0.3, above=0, most=1)
    max_rows: int = parameter(50_000, least=10)

    takes_weights = takes_residuals = True

    def score(self, data: Data, context: Context) -> Scores:
        if (n_unscreened := data.table.n_columns) <= MAX_COLUMNS:
            return self._compute_importances(data, context, n_unscreened)
        columns, scores = self._screen_columns(data, context), np.zeros(n_unscreened)
        scores[columns] = self._compute_importances(data.take(columns), context, n_unscreened)
        return scores

    def _compute_importances(self, data: Data, context: Context, n_unscreened: int) -> Scores:
        """Return one score per column. `n_unscreened` is the column count before screening."""
        raise NotImplementedError

    def _screen_columns(self, data: Data, context: Context) -> Index:
        """Return the columns with the highest forest gain, shadows included, and forced ones."""
        fraction = min(self.column_share, _get_tree_fraction(data.table.n_columns))
        gains = Forest(
            n_trees=max(2, self.n_trees),
            measure="impurity",
            max_features=float(fraction),
            max_depth=self.max_depth,
            min_split=None,
            max_rows=self.max_rows,
        ).score(data, context.child("shortlist"))
        top = np.argsort(-gains, kind="stable")[: np.clip(np.count_nonzero(gains), 1, MAX_COLUMNS)]
        return np.union1d(top, np.flatnonzero(data.forced))

    def _sample_rows(self, data: Data, context: Context) -> tuple[Array, Array, Array | None]:
        """Return the features, target and weights of at most `max_rows` rows."""
        data = limit_rows(self.max_rows, data, context, "Each booster")
        check_class_limit(data, "A booster")
        y = data.y if data.n_classes else standardize_columns(data.y)
        return get_float_bins(data.table), y, data.weights


@component
class LightGBM(Booster):
    """Total gain in LightGBM's boosted trees.

    Parameters
    ----------
    n_trees, learning_rate, max_depth
        The number of boosting rounds, the shrinkage, and the maximum tree depth.
    column_share
        The fraction of columns sampled at each node.
    max_rows
        Larger tables are subsampled to this many rows, anew for each call to `score`.

    References
    ----------
    Ke et al. (2017), "LightGBM: a highly efficient gradient boosting decision tree", NeurIPS 30.
    """

    def _compute_importances(self, data: Data, context: Context, n_unscreened: int) -> Scores:
        model = self.train_model(data, context, n_unscreened)
        return np.asarray(model.feature_importance("gain"), float)

    def train_model(self, data: Data, context: Context, n_unscreened: int) -> Any:
        import lightgbm

        leaf_size = int(np.clip(data.table.n_rows // 25, 1, 20))  # the default, 20, underfits
        params: dict[str, Any] = {
            "objective": {0: "regression", 2: "binary"}.get(data.n_classes, "multiclass"),
            "num_class": data.n_classes if data.n_classes > 2 else 1,
            "learning_rate": self.learning_rate,
            "max_depth": self.max_depth,
            "num_leaves": 2**self.max_depth,
            "feature_fraction": (tree_fraction := _get_tree_fraction(n_unscreened)),
            "feature_fraction_bynode": min(1, self.column_share / tree_fraction),
            "min_data_in_leaf": leaf_size,
            "min_data_per_group": leaf_size,
            "min_data_in_bin": 1,
            "max_bin": _get_max_bins(n_unscreened),
            "seed": context.seed("trees"),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": choose_thread_count(data, context),
            "verbosity": -1,
        }
        X, y, weights = self._sample_rows(data, context)
        categorical = np.flatnonzero(data.table.categorical).tolist()
        dataset = lightgbm.Dataset(X, y, weight=weights, categorical_feature=categorical)
        return lightgbm.train(params, dataset, self.n_trees)


@component
class XGBoost(Booster):
    """Total gain in XGBoost's boosted trees.

    Parameters
    ----------
    n_trees, learning_rate, max_depth
        The number of boosting rounds, the shrinkage, and the maximum tree depth.
    column_share
        The fraction of columns sampled at each node.
    max_rows
        Larger tables are subsampled to this many rows, anew for each call to `score`.

    References
    ----------
    Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system", KDD.
    """

    def check(self, data: Data) -> None:
        require("xgboost")

    def _compute_importances(self, data: Data, context: Context, n_unscreened: int) -> Scores:
        import xgboost

        objectives = {0: "reg:squarederror", 2: "binary:logistic"}
        params = {
            "objective": objectives.get(data.n_classes, "multi:softprob"),
            "num_class": data.n_classes if data.n_classes > 2 else 0,
            "learning_rate": self.learning_rate,
            "max_depth": self.max_depth,
            "colsample_bytree": (tree_fraction := _get_tree_fraction(n_unscreened)),
            "colsample_bynode": min(1, self.column_share / tree_fraction),
            "max_bin": _get_max_bins(n_unscreened),
            "min_child_weight": min(1, data.table.n_rows / 200),  # 1 blocks splits on few rows
            "seed": context.seed("trees"),
            "nthread": (nthread := choose_thread_count(data, context)),
        }
        X, y, weights = self._sample_rows(data, context)
        categorical = data.table.categorical
        # XGBoost copies feature_types for every tree, so pass it only for categorical columns.
        types = np.where(categorical, "c", "q").tolist() if categorical.any() else None
        dataset = xgboost.DMatrix(X, y, weight=weights, feature_types=types, nthread=nthread)
        gains = xgboost.train(params, dataset, self.n_trees).get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{j}", 0.0) for j in range(X.shape[1])])


def get_float_bins(table: Table) -> Array:
    """Return the (rows, columns) bin codes as float32, with NaN for missing values."""
    description = f"Boosting on {table.n_rows} rows by {table.n_columns} columns"
    require_memory(12 * table.n_rows * table.n_columns, description, "lower its max_rows")
    return np.asarray(np.array([np.nan, *range(63)], np.float32)[table.bins().T])


def _get_tree_fraction(n_unscreened: int) -> float:
    return float(np.clip(MAX_COLUMNS / n_unscreened, 0.1, 1))


def _get_max_bins(n_unscreened: int) -> int:
    return int(np.clip(N_BINS * MAX_COLUMNS // n_unscreened, 10, 255))


def choose_thread_count(data: Data, context: Context) -> int:
    """Use one thread for small tables: OpenMP's spin-waiting slows them on a loaded machine."""
    return context.n_jobs if data.table.n_rows * data.table.n_columns > 2**20 else 1
