"""Importance as the mean absolute SHAP value."""

import numpy as np

from fsframe import Context, Data, Scores, component, parameter
from fsframe_plugins.importance.boosters import LightGBM, choose_thread_count, get_float_bins


@component
class Shap(LightGBM):
    """The mean absolute SHAP value in a LightGBM model.

    Parameters
    ----------
    n_trees, learning_rate, max_depth
        The number of boosting rounds, the shrinkage, and the maximum tree depth.
    column_share
        The fraction of columns sampled at each node.
    max_rows
        Larger tables are subsampled to this many rows, anew for each call to `score`.
    n_explained
        The maximum number of rows to average over.

    References
    ----------
    Lundberg and Lee (2017), "A unified approach to interpreting model predictions", NeurIPS 30.
    """

    n_explained: int = parameter(500, least=1)

    def _compute_importances(self, data: Data, context: Context, n_unscreened: int) -> Scores:
        rows = context.rng("explained").permutation(data.table.n_rows)[: self.n_explained]
        explained, p = data.take_rows(rows), data.table.n_columns
        model = self.train_model(data, context, n_unscreened)
        X, num_threads = get_float_bins(explained.table), choose_thread_count(data, context)
        values = model.predict(X, pred_contrib=True, num_threads=num_threads)
        totals = np.abs(values).reshape(len(rows), -1, p + 1)[..., :p].sum(axis=1)  # drop the bias
        return np.asarray(np.average(totals, axis=0, weights=explained.weights))
