"""A cross-fitted boosted fit of what the terms leave, and an estimate of what it leaves in turn."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsframe import Mask, Rows
from fsframe.kernels import Array
from fsframe_plugins.numerics.nuisance.regression import Regression

_PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 16,
    "min_data_in_leaf": 10,
    "min_data_per_group": 10,
    "early_stopping_round": 5,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_MAX_TREES = 100
_MIN_FOLD_ROWS = 100
_MIN_SKILL_Z = 2.5  # of the correlation of the out-of-fold predictions with the residuals


class CrossFit(NamedTuple):
    boosters: list[Any]  # booster k was not trained on fold k

    def predict_rows(self, features: Array, fold: Mask) -> Array:
        predictions = np.zeros(len(fold), np.float32)
        for booster, rows in zip(self.boosters, (~fold, fold), strict=True):
            if rows.any():
                predictions[rows] = booster.predict(features[rows], num_threads=1)
        return predictions


def assign_folds(rows: Rows) -> Mask:
    """Split the subjects, or else the rows, into two folds by a hash."""
    keys = np.asarray(rows.keys if rows.subjects is None else rows.subjects)
    return np.asarray(pd.util.hash_array(keys) >> np.uint64(63), bool)


def fit_boosters(
    regression: Regression, features: Array, categorical: list[int], fold: Mask
) -> tuple[list[CrossFit], float]:
    """Fit the first component of the responses and of the probes; keep the fits that have skill.

    Also return the largest partial correlation of a probe with a response that is estimated to
    remain. A fit explains about the fraction of its signal by which its two boosters correlate.
    """
    import lightgbm

    if min(fold.sum(), (~fold).sum()) < _MIN_FOLD_ROWS:
        return [], 0.0
    roots, fits, remaining = regression.sqrt_weights, [], [0.0]
    for y in (part[:, 0] for part in regression.components if part[:, :1].any()):
        dataset = lightgbm.Dataset(
            features,
            y / roots,
            weight=roots**2,
            categorical_feature=categorical,
            params=_PARAMETERS,
        )
        folds = [dataset.subset(np.flatnonzero(rows).tolist()) for rows in (fold, ~fold)]
        boosters = [
            lightgbm.train(_PARAMETERS, train, _MAX_TREES, [test])
            for train, test in (folds, folds[::-1])
        ]
        a, b = (booster.predict(features, num_threads=1) for booster in boosters)
        x = regression.projection.residualize(np.c_[np.where(fold, b, a), a, b])
        x /= np.linalg.norm(x, axis=0) + 1e-9
        variance = max(1, regression.sum_cluster_squares(x[:, :1] * y[:, None])[0])
        if x[:, 0] @ y > _MIN_SKILL_Z * np.sqrt(variance):
            fits.append(CrossFit(boosters))
            scores = np.split(np.abs(x[:, 0] @ regression.residuals), [regression.n_responses])
            explained = scores[0].max() * scores[1].max(initial=0) / regression.df
            remaining.append(explained * (1 / max(float(x[:, 1] @ x[:, 2]), 0.1) - 1))
    return fits, max(remaining)
