"""Stability selection (Meinshausen and Bühlmann 2010), and the threshold of Stabl."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fsframe import (
    Claim,
    Component,
    Data,
    ImportanceBackend,
    RecipeError,
    Result,
    Round,
    Scores,
    Task,
    Verdict,
    component,
    parameter,
)
from fsframe.validation import draw_halves

_DEFAULT_THRESHOLD = 0.75  # sets the default k; the middle of the paper's range, 0.6 to 0.9


@component
class StabilitySelection(Component):
    """Select the columns that rank among the top `k` in most random halves of the data.

    Of p columns, select those whose frequency is at least π, where k² / ((2π − 1) p) = `pfer`.
    With shadows, select at the π that minimizes (1 + shadows at π or above) / (columns at π or
    above), as Stabl does; no error rate is then stated.

    Parameters
    ----------
    pfer
        The bound on the expected number of false selections.
    k
        The top columns that each half chooses. By default √(`pfer` · p / 2), rounded down, so that
        π is at most 0.75; shadows count towards p.
    n_pairs
        The number of complementary pairs of halves.

    References
    ----------
    Meinshausen and Bühlmann (2010), "Stability selection", Journal of the Royal Statistical
    Society B 72(4).

    Shah and Samworth (2013), "Variable selection with error control: another look at stability
    selection", Journal of the Royal Statistical Society B 75(1).

    Hédou et al. (2024), "Discovery of sparse, reliable omic biomarkers with Stabl", Nature
    Biotechnology 42.
    """

    pfer: float = parameter(1.0, above=0)
    k: int | None = parameter(None, least=1)
    n_pairs: int = parameter(50, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "lasso"}
    requires = (ImportanceBackend,)
    tasks = tuple(Task)
    takes_weights = adjusts = True

    def decide(self, round: Round) -> Verdict:
        p = len(round.survivors)
        pool_size = 2 * p if round.has_shadows else p
        k = self.k or max(1, int(math.sqrt(self.pfer * (2 * _DEFAULT_THRESHOLD - 1) * pool_size)))
        if not round.has_shadows and k**2 > self.pfer * p:
            raise RecipeError(
                f"stop: StabilitySelection needs k² ≤ pfer · p, got k={k}, pfer={self.pfer:g} and "
                f"p={p} columns; lower k or raise pfer"
            )
        frequencies, shadow_frequencies = np.split(self._compute_frequencies(round, k), [p])
        if round.has_shadows:
            threshold, fdp = find_stabl_threshold(frequencies, shadow_frequencies)
            claim = Claim.withheld(
                f"Stabl's threshold minimizes an estimate of the false-discovery proportion, here "
                f"{fdp:.2g}, and that minimum is no bound"
            )
        else:
            threshold = (self.pfer * p + k**2) / (2 * self.pfer * p)
            claim = self._create_claim(round, k)
        facts = {"k": k, "threshold": min(threshold, 1.0), "has_shadows": round.has_shadows}
        round.context.record(stability_selection=facts)
        return Verdict.final(
            round,
            round.survivors[frequencies >= threshold],
            f"Among the top {k} in at least {min(threshold, 1):.0%} of the halves",
            f"Among the top {k} in too few of the halves",
            scores=frequencies,
            claim=claim,
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        facts = result.facts["stability_selection"]
        source = f"a nominal bound of {self.pfer:g} on the expected number of false selections"
        if facts["has_shadows"]:
            source = "the least estimated false-discovery proportion (Hédou et al. 2024)"
        return (
            f"Stability selection (Meinshausen and Bühlmann 2010) on {self.n_pairs} complementary "
            f"pairs of halves (Shah and Samworth 2013) kept the columns that were among the top "
            f"{facts['k']} in at least {facts['threshold']:.0%} of them, for {source}."
        )

    def _compute_frequencies(self, round: Round, k: int) -> Scores:
        """Return the selection frequency of each survivor, and then of each shadow, if any."""
        is_chosen = []
        for pair in range(self.n_pairs):
            for side, rows in enumerate(draw_halves(round.data, round.context.rng("halves", pair))):
                half = round.child(pair, side)
                if round.has_shadows:
                    scores = np.concatenate(half.contest(round.survivors, 0, rows=rows))
                else:
                    scores = half.scores(rows=rows, n_wanted=k + 1)
                # Columns that tie for the last rank, such as a lasso's zeros, are all left out.
                is_chosen.append(scores > (np.sort(scores)[-k - 1] if k < len(scores) else -np.inf))
            round.context.progress(pair + 1, self.n_pairs)
        return np.asarray(np.mean(is_chosen, axis=0))

    def _create_claim(self, round: Round, k: int) -> Claim:
        design = round.data.table.design
        if design.order is not None:
            return Claim.withheld("the halves of a time series are not independent")
        if design.strata is not None and not round.has_p_values:
            return Claim.withheld("the backend may not adjust for the strata; use 'screen'")
        return Claim(
            None,
            f"The expected number of false selections is at most {self.pfer:g}, if the noise "
            f"columns are exchangeable: each is equally likely to be among a half's top {k}, and "
            "no likelier than a relevant one. The bound does not cover a column that is correlated "
            "with a relevant one, or whose type the backend favours.",
            pfer=self.pfer,
        )


def find_stabl_threshold(frequencies: Scores, shadow_frequencies: Scores) -> tuple[float, float]:
    """Return the lowest threshold with the least estimated FDP, and that estimate.

    The threshold is infinite if every estimate exceeds 1.
    """
    thresholds = np.unique(frequencies[frequencies > 0])
    n_columns, n_shadows = (
        len(values) - np.searchsorted(np.sort(values), thresholds)
        for values in (frequencies, shadow_frequencies)
    )
    estimates = (1 + n_shadows) / n_columns
    if estimates.min(initial=np.inf) > 1:
        return np.inf, 1.0
    return float(thresholds[estimates.argmin()]), float(estimates.min())
