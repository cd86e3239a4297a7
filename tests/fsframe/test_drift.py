"""The population stability index, against its definition."""

import numpy as np
import pytest
from scipy import stats

from fsframe import InputError
from fsframe.stats import compute_psi


def compute_expected_psi(p, q):
    return np.sum((np.array(q) - p) * np.log(np.array(q) / p))


def test_psi_of_a_normal_shift_matches_the_exact_decile_probabilities():
    rng = np.random.default_rng(0)
    shifted = np.diff(stats.norm.cdf(stats.norm.ppf(np.linspace(0, 1, 11)) - 0.5))
    psi = compute_psi(rng.normal(size=100_000), rng.normal(0.5, size=100_000))
    assert psi == pytest.approx(compute_expected_psi(0.1, shifted), rel=0.05)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(("common", "rare"), [(0, 1), (1, 0), (0, np.nan)])
def test_psi_separates_a_rare_value_from_the_mode(common, rare, categorical):
    samples = (np.repeat([common, rare], counts) for counts in ([9700, 300], [7000, 3000]))
    expected = compute_expected_psi([0.97, 0.03], [0.7, 0.3])
    assert compute_psi(*samples, categorical=categorical) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("categorical", [False, True])
def test_psi_is_finite_for_disjoint_samples_and_rejects_empty_ones(categorical):
    assert 5 < compute_psi([np.nan] * 50, [1] * 50, categorical=categorical) < np.inf
    assert compute_psi([1] * 50, [1] * 80, categorical=categorical) == 0
    with pytest.raises(InputError, match="non-empty"):
        compute_psi([], [1], categorical=categorical)
