"""The column `interact_with`: its arms, or the low and high values at which effects are given."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fsframe import Context, Data, InputError
from fsframe.kernels import Array

_MAX_ARMS = 12  # each costs a regression for every feature
_MAX_CODES = 4  # few trials have more arms; longer runs of integers are mostly times or doses
_MIN_ARM_ROWS = 3  # for a slope and its variance
_ANCHOR_QUANTILES = 0.1, 0.9  # far apart, and robust to outliers
CURVATURE_PRIOR = 0.15  # its fraction of alpha, which costs the linear test about 0.05 in z
_MAX_KNOTS = 20
_TREND_RANGE = -1, 2  # with the anchors at 0 and 1: ±3.8 SD if normal. It bounds the leverage


class Modifier(NamedTuple):
    name: str
    position: int  # among the covariates
    anchors: Array  # the code or value of each arm, or else a low and a high value
    labels: list[str]  # of the anchors
    knots: Array  # of its main effect; empty if it has arms

    @classmethod
    def from_data(cls, data: Data, covariates: Array, context: Context) -> "Modifier":
        """`covariates` are the values of `read_rows`."""
        column = data.hypothesis.modifier or 0
        position, table = int(data.covariates[:column].sum()), data.table.take(np.array([column]))
        values, origin = covariates[position], table.origin
        name = str(origin.names[0]) if origin else f"x{column}"
        anchors, first, sizes = np.unique(values, return_index=True, return_counts=True)
        if len(anchors) < 2:
            raise InputError(f"interact_with: {name!r} has one value in the rows that are tested")
        given = origin.frame().iloc[first, 0] if origin and origin.is_frame else pd.Series(anchors)
        is_nominal = table.categorical[0] or (
            given.dtype == "category" and len(anchors) <= _MAX_ARMS
        )
        if len(anchors) > 2 and not is_nominal:
            is_coded = np.array_equal(anchors, range(len(anchors))) or np.array_equal(
                anchors - 1, range(len(anchors))
            )
            if pd.api.types.is_string_dtype(given) or (is_coded and len(anchors) <= _MAX_CODES):
                context.notice(
                    f"interact_with: {name!r} was read as a quantity, from {given.iloc[0]} to "
                    f"{given.iloc[-1]}. If those are labels of arms, make the column categorical."
                )
            quantiles = np.quantile(values, _ANCHOR_QUANTILES, method="nearest")
            anchors = quantiles if np.ptp(quantiles) else anchors[[0, -1]]
            return cls(name, position, anchors, [f"{a:g}" for a in anchors], choose_knots(values))
        if len(anchors) > _MAX_ARMS:
            raise InputError(
                f"interact_with: {name!r} has {len(anchors)} levels, and at most {_MAX_ARMS} can "
                "be compared; merge levels, or give it as a number"
            )
        labels = pd.Series([f"{a:g}" for a in anchors])
        if origin and origin.is_frame and is_nominal:
            labels = given.reset_index(drop=True).sort_values()
        if sizes.min() < _MIN_ARM_ROWS:
            context.notice(
                f"interact_with: the level '{labels[sizes.argmin()]}' of {name!r} has fewer than "
                f"{_MIN_ARM_ROWS} rows, so it has no effect estimates. Check its spelling."
            )
        return cls(name, position, anchors[labels.index], [*map(str, labels)], np.empty(0))

    @property
    def priors(self) -> Array:
        """Each contrast's fraction of alpha."""
        if len(self.knots):
            return np.array([1 - CURVATURE_PRIOR, CURVATURE_PRIOR])
        return np.ones(1) if (k := len(self.anchors)) == 2 else np.full(k, 1 / k)

    @property
    def n_differences(self) -> int:
        """The number of leading contrasts that are differences between anchors."""
        return len(self.priors) - bool(len(self.knots))

    def encode(self, values: Array) -> tuple[Array, Array, Array]:
        """Return by row the contrasts, the weight of each anchor, and a basis of the main effect.

        A contrast is the second of two arms, each of several, or a trend and a curvature.
        """
        if not len(self.knots):
            arms = 1.0 * (values[:, None] == self.anchors)
            return arms[:, -len(self.priors) :], arms, arms[:, :0]
        high = ((values - self.anchors[0]) / np.ptp(self.anchors)).clip(*_TREND_RANGE)
        curvature = np.abs(high.clip(0, 1) - 0.5)
        return np.c_[high, curvature], np.c_[1 - high, high], build_hat_basis(values, self.knots)


def count_knots(n_rows: int) -> int:
    """Return 1.5 n^0.3: undersmoothing makes the bias of a main effect vanish beside 1 / √n."""
    return int(np.clip(1.5 * n_rows**0.3, 3, _MAX_KNOTS))


def choose_knots(values: Array) -> Array:
    """Return every value if they recur, and else quantiles at even steps of the normal scores."""
    if len(distinct := np.unique(values)) <= min(_MAX_KNOTS, len(values) // 4):
        return distinct
    limit = -special.ndtri(0.5 / len(values))
    levels = special.ndtr(np.linspace(-limit, limit, count_knots(len(values))))
    return np.unique(np.quantile(values, levels, method="nearest"))


def build_hat_basis(values: Array, knots: Array) -> Array:
    """Return the linear B-splines, without the first."""
    position = np.interp(values, knots, np.arange(len(knots)))
    return np.asarray(np.maximum(1 - np.abs(position[:, None] - np.arange(1, len(knots))), 0))
