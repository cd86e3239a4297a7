"""Simulated tables whose relevant columns are known, for measuring false discoveries and power."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.errors import InputError, suggest_choice
from fsframe.kernels import Array

Rng = np.random.Generator


@attrs.frozen(eq=False)
class Simulation:
    """A table whose relevant columns are known.

    Attributes
    ----------
    X, y
        The table and the target.
    n_relevant
        The number of leading columns that are relevant.
    design
        The `Selector` parameters that describe the rows, such as `group_by`.
    weights
        The rows' sample weights, if any.
    """

    X: Any
    y: Array
    n_relevant: int
    design: dict[str, Any] = attrs.Factory(dict)
    weights: Array | None = None

    def compute_error_rates(self, kept: Array) -> dict[str, float]:
        """Compute the false discovery proportion and, if any column is relevant, the power.

        Parameters
        ----------
        kept
            A selection's support mask.

        Returns
        -------
        dict
            false_discovery and power.
        """
        relevant = kept[: self.n_relevant]
        rates = {"false_discovery": (kept.sum() - relevant.sum()) / max(1, kept.sum())}
        return rates | ({"power": relevant.mean()} if len(relevant) else {})


SCENARIOS: dict[str, Callable[[Rng], Simulation]] = {}


def simulate(name: str, seed: int) -> Simulation:
    """Draw a table whose relevant columns are known.

    Parameters
    ----------
    name
        A name in `fsframe.SCENARIOS`.
    seed
        One seed gives one table.

    Returns
    -------
    Simulation
        `X` and `y`; `n_relevant`, the number of leading columns that matter; and `design`, the
        `Selector` parameters that describe its rows.

    Examples
    --------
    >>> from fsframe import simulate
    >>> table = simulate("batches", seed=0)
    >>> table.X.shape, table.n_relevant, table.design
    ((150, 201), 10, {'stratify_by': 'design'})
    """
    return get_scenario(name)(np.random.default_rng(seed))


def get_scenario(name: str) -> Callable[[Rng], Simulation]:
    if name not in SCENARIOS:
        raise InputError(f"No scenario is called {name!r}; {suggest_choice(name, SCENARIOS)}")
    return SCENARIOS[name]


def _register_scenario(make: Callable[[Rng], Simulation]) -> Callable[[Rng], Simulation]:
    SCENARIOS[make.__name__.removeprefix("simulate_")] = make
    return make


def _draw_blocks(rng: Rng, n: int, p: int, rho: float) -> Array:
    """Draw normal columns in blocks of ten, with correlation `rho` within a block."""
    common = np.repeat(rng.normal(size=(n, p // 10)), 10, axis=1)
    return np.asarray(np.sqrt(rho) * common + np.sqrt(1 - rho) * rng.normal(size=(n, p)))


def _draw_classes(rng: Rng, signal: Array) -> Array:
    return np.asarray((signal + rng.normal(size=len(signal)) > 0) * 1)


@_register_scenario
def simulate_null_wide(rng: Rng) -> Simulation:
    """Pure noise, with twenty times as many columns as rows."""
    return Simulation(rng.normal(size=(100, 2000)), rng.integers(0, 2, 100), 0)


@_register_scenario
def simulate_null_corr(rng: Rng) -> Simulation:
    """Pure noise in strongly correlated blocks."""
    return Simulation(_draw_blocks(rng, 300, 500, 0.8), rng.integers(0, 2, 300), 0)


@_register_scenario
def simulate_null_weighted(rng: Rng) -> Simulation:
    """Pure noise under very unequal sampling weights; half of it varies more in the heavy rows."""
    weights = rng.lognormal(size=500)
    X = rng.normal(size=(500, 200)) * weights[:, None] ** np.tile([0, 0.5], 100)
    return Simulation(X, (rng.random(500) < 0.3) * 1, 0, weights=weights)


@_register_scenario
def simulate_few(rng: Rng) -> Simulation:
    """Three strong columns."""
    X = rng.normal(size=(500, 100))
    return Simulation(X, _draw_classes(rng, X[:, :3].sum(1)), 3)


@_register_scenario
def simulate_wide(rng: Rng) -> Simulation:
    """Like gene expression: thirty correlated columns shift with the class."""
    y = rng.integers(0, 2, 120)
    X = _draw_blocks(rng, 120, 2000, 0.5)
    X[:, :30] += np.outer(y, np.linspace(0.4, 1.3, 30))
    return Simulation(X, y, 30)


@_register_scenario
def simulate_weak(rng: Rng) -> Simulation:
    """Twenty small effects that add up."""
    X = rng.normal(size=(1000, 300))
    return Simulation(X, _draw_classes(rng, X[:, :20] @ np.linspace(0.3, 1, 20)), 20)


@_register_scenario
def simulate_xor(rng: Rng) -> Simulation:
    """Two pairwise interactions without marginal effects."""
    X = rng.normal(size=(1500, 60))
    return Simulation(X, (X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] > 0) * 1, 4)


@_register_scenario
def simulate_mixed(rng: Rng) -> Simulation:
    """Binary signals among continuous noise."""
    X = rng.normal(size=(600, 100))
    X[:, :8], X[:, 50:] = X[:, :8] > 0, X[:, 50:] > 0
    return Simulation(X, _draw_classes(rng, (X[:, :8] - 0.5).sum(1)), 8)


@_register_scenario
def simulate_regression(rng: Rng) -> Simulation:
    """Friedman's first function."""
    X = rng.random((300, 200))
    a, b, c, d, e = X[:, :5].T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=300)
    return Simulation(X, y, 5)


@_register_scenario
def simulate_many_classes(rng: Rng) -> Simulation:
    """Twelve classes; six columns shift with all of them, and six with one each."""
    y, X = rng.integers(0, 12, 600), rng.normal(size=(600, 200))
    X[:, :6] += 0.3 * rng.normal(size=(12, 6))[y]
    X[:, 6:12] += 0.8 * (y[:, None] == np.arange(6))
    return Simulation(X, y, 12)


@_register_scenario
def simulate_rare_class(rng: Rng) -> Simulation:
    """Two rows in a hundred are positive, and half of the noise columns are rare flags."""
    y, X = (rng.random(2000) < 0.02) * 1, rng.normal(size=(2000, 100))
    X[:, :6] += np.outer(y, np.linspace(0.5, 1.2, 6))
    X[:, 50:] = X[:, 50:] > 2.3
    return Simulation(X, y, 6)


@_register_scenario
def simulate_heavy_tails(rng: Rng) -> Simulation:
    """Columns and errors with infinite variance."""
    X = rng.standard_t(2, size=(400, 200))
    return Simulation(X, X[:, :8] @ np.linspace(0.3, 1, 8) + rng.standard_cauchy(400), 8)


@_register_scenario
def simulate_categories(rng: Rng) -> Simulation:
    """Unordered columns of 2 to 200 levels."""
    n_levels = np.r_[2, 3, 5, 8, 20, np.tile([2, 4, 12, 50, 200], 11)]
    codes = rng.integers(0, n_levels, (800, 60))
    signal = sum(
        0.4 * rng.permutation(np.linspace(-1.3, 1.3, n_levels[j]))[codes[:, j]] for j in range(5)
    )
    return Simulation(
        pd.DataFrame(codes).astype("category"), _draw_classes(rng, np.asarray(signal)), 5
    )


@_register_scenario
def simulate_missing(rng: Rng) -> Simulation:
    """Up to half of a column is missing; in two columns, only the missingness is relevant."""
    X = rng.normal(size=(600, 100))
    is_missing = rng.random(X.shape) < np.r_[np.full(6, 0.25), rng.uniform(0, 0.5, 94)]
    y = _draw_classes(rng, 0.5 * X[:, :4].sum(1) + is_missing[:, 4] - is_missing[:, 5])
    return Simulation(np.where(is_missing, np.nan, X), y, 6)


@_register_scenario
def simulate_correlated(rng: Rng) -> Simulation:
    """One column in each of twenty blocks has an effect. The others matter only through it."""
    X = _draw_blocks(rng, 600, 200, 0.5).reshape(600, 20, 10).transpose(0, 2, 1).reshape(600, 200)
    return Simulation(X, X[:, :20] @ rng.choice([-0.4, 0.4], 20) + rng.normal(size=600), 20)


@_register_scenario
def simulate_subgroup(rng: Rng) -> Simulation:
    """Two columns matter only in one corner of two others, with opposite signs in another."""
    X = rng.normal(size=(1000, 60))
    corner = (X[:, :2] > 0.3).all(1) * 1.0 - (X[:, :2] < -0.3).all(1)
    return Simulation(X, 2 * corner * (X[:, 2] + np.abs(X[:, 3])) + rng.normal(size=1000), 4)


@_register_scenario
def simulate_parity(rng: Rng) -> Simulation:
    """A three-way interaction without marginal or pairwise effects."""
    X = rng.normal(size=(1500, 15))
    return Simulation(X, (X[:, :3].prod(1) > 0) * 1, 3)


def _build_study(X: Array, y: Array, role: str, column: Array) -> Simulation:
    X[:, :10] += np.outer(y, np.linspace(0.8, 1.6, 10))
    frame = pd.DataFrame(X).add_prefix("x").assign(design=column)
    return Simulation(frame, y, 10, {role: "design"})


def _draw_subjects(rng: Rng, sizes: Array) -> Simulation:
    """The target belongs to the subject, and so does most or all of each column's variance."""
    subject = np.repeat(np.arange(len(sizes)), sizes)
    within = rng.normal(size=(len(subject), 200)) * np.tile([0, 0.5], 100)
    X = rng.normal(size=(len(sizes), 200))[subject] + within
    return _build_study(X, rng.integers(0, 2, len(sizes))[subject], "group_by", subject)


@_register_scenario
def simulate_equal_groups(rng: Rng) -> Simulation:
    """Eighty subjects with three rows each."""
    return _draw_subjects(rng, np.full(80, 3))


@_register_scenario
def simulate_unequal_groups(rng: Rng) -> Simulation:
    """Eighty subjects with from one row to dozens."""
    return _draw_subjects(rng, rng.geometric(0.2, 80))


@_register_scenario
def simulate_pairs(rng: Rng) -> Simulation:
    """Forty subjects with one row in each class, who differ far more than the classes do."""
    subject = np.arange(80) // 2
    X = 2 * rng.normal(size=(40, 200))[subject] + rng.normal(size=(80, 200))
    return _build_study(X, np.arange(80) % 2, "group_by", subject)


@_register_scenario
def simulate_batches(rng: Rng) -> Simulation:
    """Six batches that shift every column and hold different class proportions."""
    batch = rng.integers(0, 6, 150)
    X = rng.normal(size=(6, 200))[batch] + rng.normal(size=(150, 200))
    return _build_study(
        X, (rng.random(150) < np.linspace(0.1, 0.9, 6)[batch]) * 1, "stratify_by", batch
    )


@_register_scenario
def simulate_drift(rng: Rng) -> Simulation:
    """The target and every column drift with time."""
    time = np.linspace(-1, 1, 240)
    X = (
        np.outer(time, rng.normal(size=200))
        + 0.1 * rng.normal(size=(240, 200)).cumsum(0)
        + rng.normal(size=(240, 200))
    )
    return _build_study(X, _draw_classes(rng, 1.5 * time), "order_by", time)
