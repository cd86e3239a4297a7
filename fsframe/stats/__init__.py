"""Statistical functions, arrays in and out."""

from fsframe.stats.concordance import compute_concordance
from fsframe.stats.cox import Cox
from fsframe.stats.drift import compute_psi, count_psi_bins
from fsframe.stats.multiple_testing import compute_q_values, compute_simes_log_p, compute_simes_p
from fsframe.stats.ranks import compute_normal_scores
from fsframe.stats.tails import (
    compute_chi2_log_p,
    compute_f_test_p,
    compute_normal_log_p,
    compute_threshold_log_p,
    convert_t_to_z,
    estimate_abs_z,
)

__all__ = [
    "Cox",
    "compute_chi2_log_p",
    "compute_concordance",
    "compute_f_test_p",
    "compute_normal_log_p",
    "compute_normal_scores",
    "compute_psi",
    "compute_q_values",
    "compute_simes_log_p",
    "compute_simes_p",
    "compute_threshold_log_p",
    "convert_t_to_z",
    "count_psi_bins",
    "estimate_abs_z",
]
