"""Importance as each column's univariate dependence on the target."""

from typing import Literal

import numpy as np

from fsframe import Component, Context, Data, Scores, component, parameter
from fsframe_plugins.measures.association import TARGET, build_association


@component
class MicWithLabel(Component):
    """The maximal information coefficient of each column with the target.

    Classes are unordered, and missing is a separate value.

    Parameters
    ----------
    estimator
        The original estimator, or MICe.
    max_rows
        More rows are subsampled to this number, since time grows as rows ** 1.8.

    References
    ----------
    Reshef et al. (2011), "Detecting novel associations in large data sets", Science 334(6062).

    Reshef et al. (2016), "Measuring dependence powerfully and equitably", JMLR 17.
    """

    estimator: Literal["mic", "mic_e"] = "mic"
    max_rows: int = parameter(2000, least=10)

    def score(self, data: Data, context: Context) -> Scores:
        rho = build_association(data, self.estimator, self.max_rows, context)
        return rho.score_against(TARGET, np.arange(data.table.n_columns))


@component
class SuWithLabel(Component):
    """The symmetric uncertainty of each discretised column with the target."""

    takes_weights = True

    def score(self, data: Data, context: Context) -> Scores:
        rho = build_association(data, "su", data.table.n_rows, context)
        return rho.score_against(TARGET, np.arange(data.table.n_columns))
