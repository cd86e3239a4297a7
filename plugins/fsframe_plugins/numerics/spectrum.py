"""The null distribution of a sum of squared, correlated z-scores."""

from typing import Any, NamedTuple

import numpy as np

from fsframe.kernels import Array
from fsframe.stats import compute_chi2_log_p


class Spectrum(NamedTuple):
    """A summary of the eigenvalues of the z-scores' covariance matrix."""

    trace: Any = 1.0
    sum_of_squares: Any = 1.0
    max_eigenvalue: Any = 1.0

    @classmethod
    def from_covariance(cls, covariance: Array) -> "Spectrum":
        eigenvalues = np.linalg.eigvalsh(covariance)
        return cls(eigenvalues.sum(), eigenvalues @ eigenvalues, eigenvalues[-1])

    def compute_kronecker_product(self, other: "Spectrum") -> "Spectrum":
        return Spectrum(*(a * b for a, b in zip(self, other, strict=True)))

    def compute_log_p(self, statistic: Array) -> Array:
        """Approximate the tail by a shifted χ² with the same mean, variance and decay rate."""
        scale = np.maximum(self.max_eigenvalue, 1e-9)
        df = np.maximum(self.sum_of_squares / scale**2, 1e-9)
        return compute_chi2_log_p((statistic - self.trace) / scale + df, df)
