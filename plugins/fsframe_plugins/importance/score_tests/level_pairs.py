"""Search the pairs with a categorical column of four or more levels, which bit planes pool.

The screen is the χ² of all products of two columns' contrasts. A candidate is tested by their best
combination, whose z² is at most a χ² with one df for each product (Scheffé).
"""

from typing import NamedTuple

import attrs
import numpy as np

from fsframe import MISSING_BIN, N_BINS, Context, Data, Index, Scores
from fsframe.kernels import Array
from fsframe.stats import compute_chi2_log_p
from fsframe_plugins.importance.score_tests.factors import ROUNDING, lookup_factors, orthonormalize
from fsframe_plugins.importance.score_tests.interaction_target import InteractionTarget
from fsframe_plugins.numerics.bits import Slices
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.projection import Projection
from fsframe_plugins.numerics.regressors import lookup_bins
from fsframe_plugins.numerics.shapes import CURVE, TREND

MAX_LEVELS = 8  # rarer levels are pooled into the last: two such columns already have 49 df
_MIN_LEVEL_ROWS = 16  # a rarer level costs df, and has too few rows in a cell to show anything
_MAX_WORK = 2**32  # multiplications in the screen by default: about 0.1 s
_BLOCK_COLUMNS, _TILE_ROWS = 256, 2048  # cache-sized


class Contrasts(NamedTuple):
    """The orthonormal contrasts of some columns, each as a lookup table over its column's bins."""

    tables: Array  # (contrast, bin)
    sources: Index  # by contrast: its column
    sizes: Index  # by column: its number of contrasts, at least 1

    @classmethod
    def from_columns(cls, columns: Columns, block: Index) -> "Contrasts":
        """Take all contrasts of a categorical column, and the trend and curve of a numeric one."""
        shapes, counts = columns.compute_shapes(block)
        last = (counts[:, 1:MAX_LEVELS] >= _MIN_LEVEL_ROWS).sum(axis=1, keepdims=True)
        levels = np.minimum(np.arange(N_BINS) - 1, last)  # codes are by decreasing frequency
        tables = _build_helmert_contrasts(levels, counts, MAX_LEVELS - 1)
        is_numeric = ~columns.categorical[block]
        tables[is_numeric] = 0
        tables[is_numeric, :2] = shapes.contrasts[is_numeric][:, [TREND, CURVE]]
        is_used = tables.any(axis=2) | (np.arange(MAX_LEVELS - 1) == 0)
        return cls(tables[is_used], block[np.nonzero(is_used)[0]], is_used.sum(axis=1))

    def sum_by_column(self, values: Array, axis: int) -> Array:
        return np.asarray(np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=axis))


@attrs.frozen(eq=False)
class LevelPairSearch:
    columns: Columns
    data: Data
    target: InteractionTarget
    nuisance: Projection | None
    responses: Array  # (response, row), each of norm 1

    @classmethod
    def from_target(
        cls, columns: Columns, data: Data, target: InteractionTarget, nuisance: Projection | None
    ) -> "LevelPairSearch":
        responses = [_build_responses(slices, len(data.y)) for slices in target.slices]
        return cls(columns, data, target, nuisance, np.vstack(responses))

    def choose_anchors(self, strength: Scores, budget_scale: float) -> tuple[Index, int]:
        """Return the strongest columns of over 3 levels within the budget, and count them all."""
        order = np.lexsort((-strength, ~self.data.covariates))
        block = order[self.columns.categorical[order]]
        sizes = Contrasts.from_columns(self.columns, block).sizes
        n_contrasts, is_eligible = sizes.sum() + 2 * (len(order) - len(block)), sizes > 2
        work = np.cumsum(sizes[is_eligible], dtype=float) * n_contrasts * self.responses.size
        return block[is_eligible][work <= _MAX_WORK * budget_scale], len(work)

    def find_partners(self, anchors: Index, context: Context) -> tuple[Array, Index]:
        """Return each column's least approximate log p-value, and the partner that gave it."""
        left, p = Contrasts.from_columns(self.columns, anchors), len(self.columns.source)
        blocks = np.split(np.arange(p), range(_BLOCK_COLUMNS, p, _BLOCK_COLUMNS))
        log_p = np.hstack(context.map(lambda block: self._screen_block(left, block), blocks))
        log_p[np.arange(len(anchors)), anchors] = np.inf
        best, partners = log_p.min(axis=0), anchors[log_p.argmin(axis=0)]
        best[anchors], partners[anchors] = log_p.min(axis=1), log_p.argmin(axis=1)
        return best, partners

    def compute_z(self, pair: Index) -> tuple[Array, int, float]:
        """Return the |z| by response, the df, and the bound of `ProductTerms.bound_leakage`."""
        contrasts, covariates = Contrasts.from_columns(self.columns, pair), self.data.covariates
        x = lookup_factors(
            self.columns, contrasts.sources, contrasts.tables, self.nuisance, covariates
        ).T.copy()
        present = (self.columns.get_bins(pair) != MISSING_BIN).all(axis=0)[None].astype("f")
        members = np.split(x[None], contrasts.sizes[:1], axis=1)
        first, second = (orthonormalize(member, present)[0] for member in members)
        main, n_rows = orthonormalize(np.r_[first, second][None], present)[0], x.shape[1]

        def remove_main_effects(values: Array) -> Array:
            values = values - (values @ present.T) / max(present.sum(), 1)
            return np.asarray((values - values @ main.T / np.float32(n_rows) @ main) * present)

        sums = np.array([first * r @ second.T for r in remove_main_effects(self.responses)])
        direction = np.linalg.svd(sums.reshape(len(sums), -1), full_matrices=False).Vh[0]
        term = (direction.reshape(len(first), -1) @ second * first).sum(axis=0, keepdims=True)
        term = remove_main_effects(term)
        term *= np.square(term).mean() > ROUNDING
        z = np.abs(self.target.compute_z(term.T.copy(), present.T.copy())[0])
        df = max(1, int(first.any(axis=1).sum() * second.any(axis=1).sum()))
        correlations = np.linalg.svd(first @ second.T / n_rows, compute_uv=False)
        noise = (df + (2 * df) ** 0.5) / max(present.sum(), 1)  # its mean and one standard error
        r2 = max(correlations @ correlations - noise, 0)
        return z, df, 2 * float(np.sqrt(r2 / max(1 - correlations[0] ** 2, ROUNDING)))

    def _screen_block(self, left: Contrasts, block: Index) -> Array:
        """Return the approximate log p-value of each (anchor, column of `block`)."""
        right, n_responses = Contrasts.from_columns(self.columns, block), len(self.responses)
        sums = np.zeros((n_responses, len(left.tables), len(right.tables)), np.float32)
        traces = np.zeros((len(left.sizes), len(block)))
        inputs = [(*self.columns.get_codes(side.sources), side.tables) for side in (left, right)]
        for start in range(0, len(self.data.y), _TILE_ROWS):
            rows = slice(start, start + _TILE_ROWS)
            u, v = (_lookup_rows(*side, rows) for side in inputs)
            for total, response in zip(sums, self.responses[:, rows], strict=True):
                total += (u * response[:, None]).T @ v
            traces += left.sum_by_column(u * u, 1).T @ right.sum_by_column(v * v, 1)
        chi2 = right.sum_by_column(left.sum_by_column(np.square(sums).sum(axis=0), 0), 1)
        df = np.outer(left.sizes, right.sizes)
        return compute_chi2_log_p(chi2 * df * len(self.data.y) / (traces + 1), df * n_responses)


def _lookup_rows(codes: Array, source: Index, tables: Array, rows: slice) -> Array:
    used, index = np.unique(source, return_inverse=True)
    return lookup_bins(np.ascontiguousarray(codes[used, rows]), index, tables)


def _build_responses(slices: Slices, n_rows: int) -> Array:
    """Return (response, row): the slopes of ordered slices, or all contrasts of classes."""
    by_slice, n_slices = slices.slopes[None], len(slices.sizes)
    if slices.weights.any():
        classes = np.arange(n_slices)[None]
        by_slice = _build_helmert_contrasts(classes, slices.sizes[None], n_slices - 1)[0]
        by_slice /= np.sqrt(len(slices.rows))
    responses = np.zeros((len(by_slice), n_rows), np.float32)
    responses[:, slices.rows] = by_slice.repeat(slices.sizes.astype(np.intp), axis=1)
    return responses


def _build_helmert_contrasts(levels: Index, counts: Array, n_contrasts: int) -> Array:
    """Contrast level k with all later ones, at mean 0 and variance 1; a negative level gives 0.

    `levels` and `counts` are (column, bin), and the result is (column, k, bin).
    """
    k = np.arange(n_contrasts)[:, None]
    is_level, is_later = levels[:, None] == k, levels[:, None] > k
    n_level, n_later = (mask @ counts[..., None].astype(float) for mask in (is_level, is_later))
    squares = n_level * n_later * (n_level + n_later) / counts.sum(axis=1)[:, None, None]
    scales = (squares > 0) / np.sqrt(squares + 1e-30)
    return np.asarray((is_level * n_later - is_later * n_level) * scales)
