"""The knockoff+ threshold (Barber and Candès 2015)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fsframe import (
    Claim,
    Component,
    Data,
    Guarantee,
    Result,
    Round,
    Scores,
    ShadowGenerator,
    Verdict,
    component,
    parameter,
)


@component
class KnockoffPlus(Component):
    """Select the columns that matter given all the others, at a stated false-discovery rate.

    With W a column's importance less its knockoff's, select W ≥ t for the least t at which
    (1 + #{W ≤ −t}) / #{W ≥ t} ≤ fdr. So it selects nothing, or at least 1 / fdr columns.

    Parameters
    ----------
    fdr
        The expected fraction of conditionally null columns among the selected.

    References
    ----------
    Barber and Candès (2015), "Controlling the false discovery rate via knockoffs", Annals of
    Statistics 43(5).
    """

    fdr: float = parameter(0.1, above=0, most=1)

    defaults: ClassVar[Mapping[str, Any]] = {"shadows": "knockoffs", "importance": "lasso"}
    requires = (ShadowGenerator,)
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        real, knockoffs = round.contest(round.survivors, 0)
        statistics = real - knockoffs
        q_values = compute_knockoff_q_values(statistics)
        is_selected = (q_values <= self.fdr) & (statistics > 0)

        if not is_selected.any():
            round.context.notice(
                f"Knockoff+ selects nothing or at least {math.ceil(1 / self.fdr)} columns, so "
                "a few may matter even so. Raise fdr, or use the recipe 'relevant'."
            )
        return Verdict.final(
            round,
            round.survivors[is_selected],
            "Its knockoff statistic passes the knockoff+ threshold",
            "Its knockoff statistic is below the knockoff+ threshold",
            scores=statistics,
            details={"q_value": q_values},
            claim=self._create_claim(round),
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Each column's lead over its shadow was cut at the knockoff+ threshold (Barber and "
            f"Candès 2015) for a nominal false-discovery rate of {100 * self.fdr:g}%."
        )

    def _create_claim(self, round: Round) -> Claim:
        if not round.data.table.design.is_plain:
            return Claim.withheld("knockoffs need independent rows")
        if round.guarantee is not Guarantee.KNOCKOFF:
            return Claim.withheld("that needs knockoff shadows")
        return Claim(
            self.fdr,
            f"Over many studies like this one, at most {100 * self.fdr:g}% of the selected columns "
            "add nothing to the others on average, if the columns' ranks are jointly normal.",
        )


def compute_knockoff_q_values(statistics: Scores) -> Scores:
    """Return each column's minimum estimated FDR over the thresholds that select it, or 1."""
    ordered = np.sort(statistics)
    n_negative = np.searchsorted(ordered, -ordered, "right")
    n_positive = len(statistics) - np.searchsorted(ordered, ordered)
    estimates = np.where(ordered > 0, np.minimum(1, (1 + n_negative) / n_positive), 1)
    return np.minimum.accumulate(estimates)[np.searchsorted(ordered, statistics)]
