"""Quick simulations of the default recipe's FDR and power. The benchmarks have the long runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from fsframe import SCENARIOS, Selector, recipe, simulate
from fsframe.evaluation.scenarios import Simulation

pytestmark = [
    pytest.mark.simulation,
    pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning"),
]

K, P = 20, 100  # the numbers of relevant columns and of all columns in each study


def make_study(X, effect, y, weights=None, **columns):
    X = X + np.outer(effect, np.arange(P) < K)
    frame = pd.DataFrame(X).assign(**columns)
    return Simulation(frame, y, K, {role: role for role in columns}, weights)


def draw_ar1(rng, n, p, phi):
    return signal.lfilter([1], [1, -phi], rng.normal(size=(n, p)), axis=0)


def make_correlated(rng):
    """Skewed, correlated genes, of which some are shifted in the minority class."""
    y = np.arange(200) % 3 == 0
    shared = rng.normal(size=(200, 10))[:, np.arange(P) % 10]
    return make_study(np.exp((shared + rng.normal(size=(200, P))) / 2), 0.7 * y, y)


def make_small_sample(rng):
    y = np.arange(10) % 2
    return make_study(rng.normal(size=(10, P)) * rng.lognormal(0, 0.2, P), 3 * y, y)


def make_confounded(rng):
    age = rng.uniform(-2, 2, 300)
    y = age**2 + rng.logistic(size=300) > 1.3
    X = rng.normal(size=(300, P)) + np.outer(age**2, rng.normal(size=P))
    return make_study(X, 0.6 * y, y, adjust_for=np.where(rng.random(300) < 0.01, np.nan, age))


def make_unequal_batches(rng):
    """The columns vary most in the batch where the target does."""
    batch = rng.integers(0, 3, 300)
    y = rng.random(300) < np.array([0.5, 0.05, 0.95])[batch]
    X = rng.normal(size=(300, P)) * np.where(batch, 0.5, 2)[:, None]
    return make_study(X, y, y, stratify_by=batch)


def make_random_slopes(rng):
    """Random slopes by donor."""
    donor, y = np.arange(600) // 50, np.arange(600) % 2
    X = rng.normal(size=(600, P)) + 0.5 * rng.normal(size=(12, P))[donor] * y[:, None]
    return make_study(X, 0.8 * y, y, group_by=donor)


def make_repeated_measures(rng):
    subject = np.repeat(np.arange(80), rng.integers(1, 6, 80))
    state = rng.normal(size=80)[subject]
    y = 2 * state + rng.logistic(size=len(subject)) > 0
    return make_study(rng.normal(size=(80, P))[subject], 0.8 * state, y, group_by=subject)


def make_oversampled(rng):
    rows = rng.permutation(np.r_[np.tile(np.arange(20), 9), np.arange(200)])
    return make_study(rng.normal(size=(200, P))[rows], rows < 20, rows < 20)


def make_seasonal(rng):
    """A period of 11, a trend and strong autocorrelation, in the target and in every column."""
    time, latent = np.arange(300), draw_ar1(rng, 300, P + 1, 0.9)
    shared = np.c_[np.eye(11)[time % 11], time / 100] @ rng.normal(size=(12, P + 1))
    return make_study(
        (latent + shared)[:, :P], 0.3 * latent[:, P], (latent + shared)[:, P], order_by=time
    )


def make_random_walks(rng):
    latent = draw_ar1(rng, 300, P + 1, 1)
    return make_study(latent[:, :P], 0.3 * latent[:, P], latent[:, P], order_by=np.arange(300))


def make_panel(rng):
    """Shops with random intercepts and autocorrelation, and common shocks."""
    shop, week = np.divmod(np.arange(600), 30)
    latent = np.vstack([draw_ar1(rng, 30, P + 1, 0.7) for _ in range(20)])
    Z = latent + rng.normal(size=(20, P + 1))[shop] + draw_ar1(rng, 30, P + 1, 0.7)[week]
    return make_study(Z[:, :P], 0.25 * latent[:, P], Z[:, P], group_by=shop, order_by=week)


def make_seasonal_panel(rng):
    """Seasonal loadings differ by shop, in the target and in every column."""
    shop, month = np.divmod(np.arange(960), 48)
    latent = np.vstack([draw_ar1(rng, 48, P + 1, 0.6) for _ in range(20)])
    Z = latent + (np.sin(month * np.pi / 6) * rng.uniform(0, 4, 20)[shop])[:, None]
    return make_study(Z[:, :P], 0.2 * latent[:, P], Z[:, P], group_by=shop, order_by=month)


def make_survey(rng):
    """Cases with high values were sampled more often, and the weights undo that."""
    y, X = rng.random(1500) < 0.4, rng.normal(size=(1500, P))
    probability = np.where(y, 0.2 + 0.7 * (X[:, -10:].sum(axis=1) > 0), 0.3)
    rows = rng.random(1500) < probability
    return make_study(X[rows], 0.5 * y[rows], y[rows], 1 / probability[rows])


def make_slopes_by_site(rng):
    """A skewed dose has a logarithmic effect that differs by site."""
    site, dose, latent = rng.integers(0, 4, 500), rng.lognormal(0, 1.5, 500), rng.normal(size=500)
    shared = np.log(dose) * (1 + 0.3 * (site - 1.5))
    X = rng.normal(size=(500, P)) + shared[:, None]
    return make_study(X, 0.2 * latent, shared + latent, adjust_for=dose, stratify_by=site)


def make_dated(rng, dates, seasonality):
    latent = draw_ar1(rng, len(dates), P + 1, 0.5)
    Z = latent + 3.0 * np.asarray(seasonality)[:, None]
    return make_study(Z[:, :P], 0.2 * latent[:, P], Z[:, P], order_by=dates)


def make_holidays(rng):
    dates = pd.bdate_range("2020", periods=800)
    christmas = (dates.month == 12) & dates.day.isin([23, 24, 27])
    return make_dated(rng, dates, christmas | (np.diff(dates.month, append=0) != 0))


def make_utc_office_hours(rng):
    dates = pd.date_range("2020-03-10", periods=900, freq="h", tz="Europe/Berlin")
    return make_dated(rng, dates.tz_convert("UTC"), dates.hour.isin(range(9, 17)))


def make_irregular_times(rng):
    return make_dated(rng, times := np.sort(rng.uniform(0, 30, 500)), np.sin(2 * np.pi * times) / 2)


def make_censored(rng):
    """The last columns predict only the censoring time."""
    (risk, mobility), X = rng.normal(size=(2, 250)), rng.normal(size=(250, P))
    death, dropout = rng.exponential(np.exp(-risk)), rng.exponential(1.5 * np.exp(-mobility))
    X[:, -20:] += mobility[:, None]
    y = np.rec.fromarrays([death < dropout, np.minimum(death, dropout)], names="event,time")
    return make_study(X, 0.6 * risk, y)


def make_multi_output(rng):
    Y = rng.normal(size=(200, 4)) + rng.normal(size=(200, 1))
    return make_study(rng.normal(size=(200, P)), 0.2 * Y[:, 2], pd.DataFrame(Y))


STUDIES = [make_correlated, make_small_sample, make_confounded, make_unequal_batches, make_survey]
STUDIES += [make_random_slopes, make_repeated_measures, make_oversampled, make_slopes_by_site]
STUDIES += [make_seasonal, make_random_walks, make_panel, make_holidays, make_utc_office_hours]
STUDIES += [make_irregular_times, make_seasonal_panel, make_censored, make_multi_output]


def estimate_rates(tables, selector):
    rates = [
        table.compute_error_rates(
            selector.set_params(**table.design, n_jobs=1)
            .fit(table.X, table.y, sample_weight=table.weights)
            .result_.to_frame()
            .decision.eq("selected")
            .to_numpy()
        )
        for table in tables
    ]
    return pd.DataFrame(rates).mean()


def iter_replicates(generator, count=30):
    return (generator(np.random.default_rng(seed)) for seed in range(count))


MAX_FDR = 0.135
"""Thirty runs have a standard error of about 0.015, so a true rate of 0.2 is four of them above."""


@pytest.mark.parametrize("generator", STUDIES)
def test_fdr_and_power_by_study(generator):
    rates = estimate_rates(iter_replicates(generator), Selector())
    assert rates.false_discovery < MAX_FDR
    assert rates.power > 0.75


def test_fdr_bound_detects_a_true_fdr_of_20_percent():
    loose = recipe("relevant", stop__fdr=0.25)  # four fifths of the columns are noise
    assert estimate_rates(iter_replicates(make_small_sample), loose).false_discovery > MAX_FDR


def test_saved_shadow_recipe_controls_fdr(request):
    saved = recipe(request.config.rootpath / "tests/fsframe/formats/recipe-1-relevant.toml")
    rates = estimate_rates(iter_replicates(make_correlated), saved)
    assert rates.false_discovery < MAX_FDR
    assert rates.power > 0.75


@pytest.mark.parametrize(
    "generator", [make_confounded, make_random_slopes, make_seasonal, make_survey]
)
def test_ignoring_the_design_selects_noise(generator):
    ignored = (
        Simulation(table.X.iloc[:, :P], table.y, K) for table in iter_replicates(generator, 5)
    )
    assert estimate_rates(ignored, Selector()).false_discovery > 0.2


@pytest.mark.parametrize("name", sorted(SCENARIOS.keys() - {"correlated"}))
def test_fdr_and_power_by_scenario(name):
    rates = estimate_rates((simulate(name, 1000 + seed) for seed in range(8)), Selector())
    assert rates.false_discovery <= (0.25 if "power" in rates else 0.4)
    assert rates.get("power", 1) > 0.6


NOISE = {
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "mostly zeros": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.02),
    "many levels": lambda rng, shape: pd.DataFrame(rng.zipf(1.3, shape) % 80).astype("category"),
}
TARGETS = {
    "a rare class": lambda rng: np.arange(400) < 8,
    "unequal classes": lambda rng: rng.choice(list("abcd"), 400, p=[0.7, 0.2, 0.07, 0.03]),
    "a heavy-tailed number": lambda rng: rng.standard_cauchy(400),
}


@pytest.mark.parametrize("noise", NOISE)
def test_null_p_values_are_no_smaller_than_uniform(noise):
    rng = np.random.default_rng(0)
    X = NOISE[noise](rng, (400, 400 if noise == "many levels" else 4000))
    for target in TARGETS.values():
        p = np.concatenate(
            [Selector().fit(X, rng.permutation(target(rng))).pvalues_ for _ in range(3)]
        )
        for level in (0.05, 0.001):
            assert np.mean(p <= level) < level + 3 * np.sqrt(level / len(p))


@pytest.mark.parametrize("name", ["colon", "prostate_ge"])
def test_the_selection_does_not_depend_on_the_seed(dataset, name):
    first, second = (Selector(random_state=seed).fit(*dataset(name)).result_ for seed in (0, 1))
    assert first.columns == second.columns
    assert first.to_frame().query("decision == 'selected'").q_value.nunique() > 20
