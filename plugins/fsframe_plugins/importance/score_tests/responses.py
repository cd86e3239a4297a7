"""Encode the target as the numeric responses that columns are tested against."""

import attrs
import numpy as np

from fsframe import Data, Index, Survival, Task
from fsframe.kernels import Array
from fsframe.stats import compute_normal_scores
from fsframe_plugins.importance.score_tests.hazards import fit_null_cox
from fsframe_plugins.numerics.matrices import winsorize_values
from fsframe_plugins.numerics.spectrum import Spectrum

_MAX_KURTOSIS = 3.5  # for testing a target's raw values; slightly above a normal's 3


@attrs.frozen(eq=False)
class Family:
    """The family of tests of one regressor: its responses, and how they split alpha."""

    priors: Array
    classes: Index  # the class or the output that each response stands for, or −1
    lags: Index
    joint: Array  # weights in the joint sum-of-squares test; all 0 if there is none
    spectrum: Spectrum = attrs.Factory(Spectrum)
    odds: float = 1  # prior odds of an effect on one response, against a diffuse one

    @classmethod
    def from_data(cls, data: Data) -> "Family":
        if data.task == Task.SEVERAL:  # outputs differ more than classes do; the odds are empirical
            m = len(outputs := np.arange(data.target.values.shape[1]))
            return cls(np.full(m, 1 / m), outputs, 0 * outputs, np.full(m, float(m > 1)), odds=3)
        if not data.n_classes:
            return cls._from_single(-1)
        counts = np.bincount(data.y)
        classes = np.flatnonzero(counts > 1)  # a singleton class has no power
        if len(classes) <= 2:
            return cls._from_single(classes[-1] if len(classes) else data.y[0])
        m, joint = len(classes), 1 - counts[classes] / len(data.y)
        return cls(np.full(m, 1 / m), classes, 0 * classes, joint, Spectrum(m - 1, m - 1, 1))

    @classmethod
    def _from_single(cls, label: int) -> "Family":
        return cls(np.ones(1), np.array([label]), np.zeros(1, np.intp), np.zeros(1))

    def add_lags(self, lags: Index, lag_priors: Array) -> "Family":
        """Append every response at each of `lags`, which take `lag_priors` of alpha."""
        priors = lag_priors.repeat(m := len(self.priors)) / m
        return attrs.evolve(
            self,
            priors=np.r_[self.priors * (1 - priors.sum()), priors],
            classes=np.tile(self.classes, 1 + len(lags)),
            lags=np.r_[self.lags, lags.repeat(m)],
            joint=np.r_[self.joint, 0 * priors],
        )


def encode_responses(data: Data, family: Family) -> tuple[Array, Array]:
    """Return (rows, responses) values for the tests, and those for the effect sizes.

    A numeric target is tested by its normal scores, for robustness. Under a design, light-tailed
    raw values are used instead, since covariates and trends are additive on that scale.
    """
    if data.n_classes:
        indicators = np.asarray(data.y[:, None] == family.classes, float)
        return indicators, indicators
    if isinstance(data.target, Survival):
        residuals = fit_null_cox(data.target, data).residuals[:, None]
        return residuals, residuals
    additive, tested, raw = data.covariates.any() or not data.table.design.is_plain, [], []
    for y in data.target.residuals().T:
        raw.append(values := winsorize_values(y))
        use_raw = additive and np.mean(np.square(values * values)) < _MAX_KURTOSIS
        tested.append(values if use_raw else compute_normal_scores(y))
    return np.column_stack(tested), np.column_stack(raw)
