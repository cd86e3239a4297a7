"""The surrogate for linear models: ridge and logistic regression, scored by AIC."""

import copy
import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from fsframe import Index, Matrix, Scores, Table
from fsframe.kernels import Array
from fsframe.validation import Split
from fsframe_plugins.numerics.matrices import compute_intercepts, standardize_columns
from fsframe_plugins.stopping.prune.surrogate import (
    SearchData,
    compute_row_losses,
)

RIDGE = 2.0  # the least penalty on standardized features keeps a separable fit finite; empirical
_MAX_NEWTON_FEATURES = 300  # above this, a fit avoids the cubic inverse and is penalized more


class _Fit(NamedTuple):
    """Per response: the coefficients, their covariance, and the rows' gradients and hessians."""

    loss: float
    features: Index
    coefficients: Array
    covariance: Array
    gradients: Array
    hessians: Array


class LinearSurrogate:
    """A `Surrogate`. Its ridge penalty grows with the features, whose noise it has to resist."""

    kept_fraction = 0.5  # a step conditions on each drop, which is exact for least squares

    def __init__(self, inputs: SearchData) -> None:
        self._inputs, self._weights = inputs, inputs.weights
        self._X, owner = _build_design(inputs.data.table)
        self._Y, self._is_binary = inputs.build_responses()
        self._ridge = max(RIDGE, min(len(owner) / 10, 2 * len(self._weights)))
        # The last feature is the intercept. It and the forced ones are in every fit.
        self._groups = np.r_[inputs.groups.column_groups[owner], -1]
        self._is_forced = np.r_[inputs.data.forced[owner], True]
        self._null_model = np.zeros((len(self._Y), len(self._groups)))
        self._null_model[:, -1] = compute_intercepts(self._Y, self._is_binary, self._weights)
        self._warm_start = self._null_model.copy()
        self._losses: dict[bytes, float] = {}

    def rank_groups(self, subset: Index, n_kept: int) -> Index:
        """Drop one group at a time, so that one of two near duplicates remains."""
        costs, features = self._inputs.groups.relative_costs, self._get_features(subset)
        if len(features) > _MAX_NEWTON_FEATURES:
            scores = self._estimate_scores(features)[subset] / costs[subset]
            return subset[np.argsort(-scores, kind="stable")]
        fit = self._fit_model(features, self._warm_start)
        self._warm_start[:, features] = fit.coefficients
        queue = sorted(zip(self._score_groups(fit, subset) / costs[subset], subset, strict=True))
        dropped = []
        while len(queue) > n_kept:
            group = heapq.heappop(queue)[1]
            indices = np.flatnonzero(self._groups[features] == group)
            score = _compute_wald(fit, indices[None])[0] / costs[group]
            if queue and score > queue[0][0] + 1e-9:  # it has increased since the last update
                heapq.heappush(queue, (score, group))
            else:
                _drop_features(fit, indices)
                dropped.append(group)
        return np.array([*dropped, *(group for _, group in sorted(queue))])[::-1]

    def compute_loss(self, subset: Index) -> float:
        if (key := subset.tobytes()) not in self._losses:
            self._losses[key] = self._fit_model(self._get_features(subset), self._null_model).loss
        return self._losses[key]

    def compute_importances(self, subset: Index) -> Scores:
        fit = self._fit_model(self._get_features(subset), self._null_model)
        return self._score_groups(fit, subset)

    def estimate_gains(self, subset: Index, candidates: Index, costs: Scores) -> Scores:
        """Compute each candidate's score statistic given the subset, less its AIC penalty."""
        fit = self._fit_model(self._get_features(subset), self._null_model)
        added = np.flatnonzero(np.isin(self._groups, candidates))
        X, Z, gains = self._X[:, fit.features], self._X[:, added], np.zeros(len(added))
        for covariance, g, h in zip(fit.covariance, fit.gradients, fit.hessians, strict=True):
            cross = _to_dense(X.T @ (Z * h[:, None]))
            variance = h @ (Z * Z) - (cross * (covariance @ cross)).sum(axis=0)
            gains += np.square(g @ Z) / np.maximum(variance + self._ridge, 1e-9) / 2 - 1
        return np.bincount(self._groups[added], gains, len(costs))[candidates] / costs[candidates]

    def predict_subsets(self, subsets: Sequence[Index], split: Split) -> Array:
        """Fit the union once, and condition on the absent coefficients being 0."""
        features, trained = self._get_features(np.concatenate(subsets)), copy.copy(self)
        trained._weights = self._weights * np.isin(np.arange(len(self._weights)), split[0])
        fit, X = trained._fit_model(features, self._null_model), self._X[:, features][split[1]]
        predictions = []
        for subset in subsets:
            absent = np.flatnonzero(~np.isin(features, self._get_features(subset)))
            rows = fit.covariance[:, absent]
            multipliers = np.linalg.solve(rows[:, :, absent], fit.coefficients[:, absent, None])
            predictions.append((X @ (fit.coefficients - (multipliers * rows).sum(axis=1)).T).T)
        return np.array(predictions)

    def _get_features(self, subset: Index) -> Index:
        return np.flatnonzero(np.isin(self._groups, subset) | self._is_forced)

    def _score_groups(self, fit: _Fit, subset: Index) -> Scores:
        """Batch the Wald tests of groups with the same number of features."""
        groups, scores = self._groups[fit.features], np.zeros(len(self._inputs.groups))
        order, widths = np.argsort(groups, kind="stable"), np.bincount(1 + groups)[1 + groups]
        order = order[groups[order] >= 0]
        for width in np.unique(widths[order]):
            indices = order[widths[order] == width].reshape(-1, width)
            scores[groups[indices[:, 0]]] = _compute_wald(fit, indices)
        return scores[subset]

    def _compute_derivatives(self, raw: Array) -> tuple[Array, Array]:
        binary = self._is_binary[:, None]
        means = np.where(binary, special.expit(raw), raw)
        variances = np.where(binary, means * (1 - means), 1)
        return self._weights * (self._Y - means), self._weights * variances

    def _fit_model(self, features: Index, start: Array) -> _Fit:
        """Use Newton's method, damped to a root mean square change of 2 in the log odds."""
        X, beta = self._X[:, features], start[:, features]
        ridge = np.r_[np.full(len(features) - 1, self._ridge), 1e-6]
        for _ in range(12):
            g, h = self._compute_derivatives((X @ beta.T).T)
            roots = (X * np.sqrt(row)[:, None] for row in h)
            covariance = np.array(
                [_invert_matrix(_to_dense(R.T @ R) + np.diag(ridge)) for R in roots]
            )
            ascent = (X.T @ g.T).T - ridge * beta
            steps = np.einsum("kij,kj->ki", covariance, ascent)
            decrement = np.einsum("ki,ki->k", steps, ascent) * self._is_binary
            beta = beta + steps / np.sqrt(np.maximum(1, decrement / (4 * h.sum(axis=1))))[:, None]
            if decrement.max() < 1:
                break
        raw = (X @ beta.T).T
        g, h = self._compute_derivatives(raw)
        n_terms = len(features) - np.einsum("kii,i->k", covariance, ridge)
        n_rows, numeric = len(self._weights), ~self._is_binary
        squares = np.square(self._Y - raw)[numeric] @ self._weights + 1e-9
        variances = np.ones(len(beta))
        variances[numeric] = squares / np.maximum(n_rows - n_terms[numeric], 1)
        loss = self._weights @ compute_row_losses(
            raw[~numeric], self._Y[~numeric], self._is_binary[~numeric]
        )
        loss += n_rows / 2 * np.log(squares).sum() + n_terms.sum()
        scale = variances[:, None]
        return _Fit(float(loss), features, beta, covariance * scale[:, None], g / scale, h / scale)

    def _estimate_scores(self, features: Index) -> Scores:
        """Sum each group's squared coefficients after a few Newton-CG steps."""
        X, beta = self._X[:, features], self._warm_start[:, features] / 2
        ridge = np.r_[np.full(len(features) - 1, len(features) / 10), 1e-6]
        for _ in range(3 if self._is_binary.any() else 1):
            g, h = self._compute_derivatives((X @ beta.T).T)
            for k in range(len(beta)):
                hessian = sparse.linalg.LinearOperator(
                    (len(features),) * 2,
                    lambda v, w=h[k]: X.T @ (w * (X @ v)) + ridge * v,
                    dtype=float,
                )
                ascent = X.T @ g[k] - ridge * beta[k]
                beta[k] += sparse.linalg.cg(hessian, ascent, rtol=0.05, maxiter=20)[0]
        self._warm_start[:, features] = beta
        sizes, n_groups = np.square(beta).sum(axis=0), len(self._inputs.groups)
        return np.asarray(np.bincount(1 + self._groups[features], sizes, 1 + n_groups)[1:])


def _compute_wald(fit: _Fit, indices: Index) -> Scores:
    """For each row of `indices`, compute half of the Wald statistic less its degrees of freedom."""
    beta, blocks = (
        fit.coefficients[:, indices],
        fit.covariance[:, indices[:, :, None], indices[:, None]],
    )
    halves = (beta * np.linalg.solve(blocks, beta[..., None])[..., 0]).sum(axis=2) / 2
    return np.asarray((halves - indices.shape[1]).sum(axis=0))


def _drop_features(fit: _Fit, indices: Index) -> None:
    """Condition the fit on these coefficients being 0, in place."""
    rows = fit.covariance[:, indices]
    projection = np.linalg.solve(rows[:, :, indices], rows)
    fit.coefficients[:] -= np.einsum("ki,kij->kj", fit.coefficients[:, indices], projection)
    fit.covariance[:] -= rows.swapaxes(1, 2) @ projection


def _build_design(table: Table) -> tuple[Any, Index]:
    """Return scaled features with a final intercept, and their columns. Sparse stays sparse."""
    ones = np.ones((table.n_rows, 1))
    if not (table.origin and table.origin.is_sparse):
        matrix = Matrix.of(table)
        return np.asfortranarray(np.c_[standardize_columns(matrix.values), ones]), matrix.owner
    X = table.origin.sparse().astype(float)
    X.data = np.nan_to_num(X.data)
    X.data /= np.repeat(abs(X).max(axis=0).toarray().ravel() + 1e-300, np.diff(X.indptr))
    variances = (X * X).mean(axis=0) - X.mean(axis=0) ** 2
    X.data /= np.repeat(np.sqrt(np.maximum(variances, 1e-6)), np.diff(X.indptr))
    return sparse.hstack([X, sparse.csc_array(ones)], "csc"), np.arange(table.n_columns)


def _invert_matrix(matrix: Array) -> Array:
    return np.asarray(linalg.cho_solve(linalg.cho_factor(matrix), np.eye(len(matrix))))


def _to_dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
