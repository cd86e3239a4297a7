"""Write a component, check it, and compare it with the default on simulated data.

plugins/fsframe-example shows how to ship one as a package.
"""

import numpy as np

import fsframe
from fsframe import testing


@fsframe.component
class Covariance(fsframe.Component):
    """The absolute covariance of each binned column with the target."""

    def score(self, data, context):
        return np.abs(data.table.bins() @ (data.y - data.y.mean()))


if __name__ == "__main__":
    testing.check_shapes(Covariance())
    testing.check_determinism(Covariance())
    selectors = {"covariance": fsframe.Selector(importance=Covariance()), "default": "relevant"}
    comparison = fsframe.compare_simulated(selectors, ["few", "xor"], runs=5, n_jobs=1)
    print(comparison.intervals().round(2))
