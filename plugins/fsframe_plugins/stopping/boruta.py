"""Boruta (Kursa and Rudnicki 2010), deciding as the R package does."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from fsframe import (
    Component,
    Data,
    Mask,
    Result,
    Round,
    ShadowGenerator,
    Task,
    Verdict,
    component,
    parameter,
)
from fsframe.kernels import Array
from fsframe.stats import compute_q_values
from fsframe.validation import check_table_size

MIN_SHADOWS = 5  # as in the R package, whose decisions this rule reproduces


@component
class Boruta(Component):
    """Confirm columns that beat the best of fresh shadows in significantly over half the rounds.

    Parameters
    ----------
    alpha
        The level of the two binomial tests. It is not an error rate for the selection.
    max_rounds
        Columns that are undecided by then are tentative, and not selected. The run ends sooner
        if the rounds that are left could not change any decision.
    percentile
        The shadow to beat; 100 is the best one.
    correction
        "bonferroni" divides alpha by the number of columns. "two_step", BorutaPy's default, applies
        Benjamini–Hochberg over the columns and Bonferroni over the rounds.
    settle
        Decide tentative columns by their median importance against the median shadow to beat.
    max_cells
        A larger table is refused, since it would take hours.

    References
    ----------
    Kursa and Rudnicki (2010), "Feature selection with the Boruta package", Journal of Statistical
    Software 36(11).
    """

    alpha: float = parameter(0.01, above=0, most=0.5)
    max_rounds: int = parameter(100, least=1)
    percentile: float = parameter(100.0, above=0, most=100)
    correction: Literal["bonferroni", "two_step"] = "bonferroni"
    settle: bool = False
    max_cells: int = parameter(250_000_000, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"shadows": "shuffle", "importance": "forest"}
    requires = (ShadowGenerator,)
    tasks = tuple(Task)
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        columns, t = round.survivors, round.number + 1
        check_table_size(round.data.table.n_rows, len(columns), self.max_cells, "stop: Boruta")
        memory = round.memory or _initialize_memory(len(columns))
        copies = 1
        while copies * len(columns) < MIN_SHADOWS:
            copies *= 2
        draws = round.number + self.max_rounds * np.arange(copies).repeat(len(columns))
        real, shadows = round.contest(np.tile(columns, copies), draws)

        threshold = (
            shadows.max() if self.percentile == 100 else np.percentile(shadows, self.percentile)
        )
        scores = np.vstack([memory["scores"], real])
        thresholds = np.append(memory["thresholds"], threshold)
        hits = (scores > thresholds[:, None]).sum(axis=0)
        undecided = ~memory["confirmed"]
        has_many_hits, has_few_hits = self._is_significant(
            np.array([t - hits, hits]), t, memory["n_columns"]
        )
        confirmed, rejected = ~undecided | has_many_hits, undecided & has_few_hits
        tentative = ~confirmed & ~rejected
        done = t == self.max_rounds or not self._can_decide(hits[tentative], t, memory["n_columns"])

        shadow = "the best shadow" if self.percentile == 100 else f"{self.percentile:g}% of shadows"
        finished = np.flatnonzero(rejected | done)
        reasons = {int(columns[i]): f"Beat {shadow} in {hits[i]} of {t} rounds" for i in finished}
        for i in np.flatnonzero(tentative & done):
            reasons[columns[i]] += "; settled by its median" if self.settle else "; still undecided"
        if done and self.settle:
            confirmed |= tentative & (np.median(scores, axis=0) > np.median(thresholds))
            tentative[:] = False

        return Verdict(
            survivors=columns[~rejected],
            selected=columns[confirmed],
            tentative=columns[tentative],
            done=done,
            scores=scores.mean(axis=0),
            reasons=reasons,
            details={"hits": hits},
            memory={
                "scores": scores[:, ~rejected],
                "thresholds": thresholds,
                "confirmed": confirmed[~rejected],
                "n_columns": memory["n_columns"],
            },
            metrics={"undecided": int(tentative.sum()), "best_shadow": float(threshold)},
            progress=t / self.max_rounds,
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        threshold = "the best" if self.percentile == 100 else f"{self.percentile:g}%"
        correction = "Bonferroni" if self.correction == "bonferroni" else "two-step"
        undecided = "settled by their median importance" if self.settle else "not selected"
        return (
            f"In each of {len(result.history)} rounds of Boruta (Kursa and Rudnicki 2010), a "
            f"column scored a hit if it beat {threshold} of the fresh shadows. Binomial tests at "
            f"the level {self.alpha:g}, with a {correction} correction, confirmed or rejected it, "
            f"and undecided columns were {undecided}. This controls no false-discovery rate."
        )

    def _is_significant(self, counts: Array, t: int, n_columns: Array) -> Mask:
        """Test each of `counts` against Binomial(t, 0.5), in the lower tail."""
        p_values = special.bdtr(counts, t, 0.5)
        if self.correction == "bonferroni":
            return np.asarray(p_values < self.alpha / n_columns)
        return np.asarray(np.maximum(compute_q_values(p_values), p_values * t) <= self.alpha)

    def _can_decide(self, hits: Array, t: int, n_columns: Array) -> bool:
        """Return whether hits, or misses, in all remaining rounds could decide a column."""
        min_p = special.bdtr(np.minimum(hits, t - hits), self.max_rounds, 0.5)
        n_tests = n_columns if self.correction == "bonferroni" else self.max_rounds
        return bool(((min_p <= self.alpha / n_tests) | self.settle).any())


def _initialize_memory(n_columns: int) -> dict[str, Array]:
    return {
        "scores": np.empty((0, n_columns)),
        "thresholds": np.empty(0),
        "confirmed": np.zeros(n_columns, bool),
        "n_columns": np.array(n_columns),
    }
