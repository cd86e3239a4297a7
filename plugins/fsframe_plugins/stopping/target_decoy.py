"""FDR control by target-decoy competition with shadows."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fsframe import (
    Claim,
    Component,
    Data,
    Guarantee,
    Index,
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
from fsframe_plugins.stopping.claims import create_fdr_claim

DEFAULT_MARGIN = 1.3
"""Without it, madelon's correlated noise gave an FDR of about 0.13 at a level of 0.1."""

SMALL_POOL_SIZE = 100
"""A round drops half of a larger pool and a fifth of a smaller one, where rescoring is cheap."""

MIN_PERMUTATIONS = 1000
"""With fewer distinct permutations, shadows often repeat their source's row order."""


@component
class TargetDecoy(Component):
    """Eliminate columns and fixed shadows alike, until the estimated FDR is at most `fdr`.

    With R columns and D shadows of k copies remaining, the estimate is (1 + D) / (k·R).

    Parameters
    ----------
    fdr
        The expected fraction of false discoveries among the selected columns.
    margin
        Multiplies the estimate, whose theory is only approximate for correlated noise.
    copies
        Shadows for each column, k. By default margin / fdr, the minimum with which a single column
        can be selected. No q-value is below margin / k.
    """

    fdr: float = parameter(0.1, least=0.001, most=0.5)
    margin: float = parameter(DEFAULT_MARGIN, least=1, most=1000)
    copies: int | None = parameter(None, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"shadows": "permute_rows", "importance": "forest"}
    requires = (ShadowGenerator,)
    tasks = tuple(Task)
    takes_weights = adjusts = True

    def decide(self, round: Round) -> Verdict:
        columns, k = round.survivors, self._n_copies
        memory = round.memory or {
            "sources": np.tile(columns, k),
            "draws": np.arange(k).repeat(len(columns)),
            "min_estimate": np.array(1.0),
        }
        scores = np.concatenate(round.contest(memory["sources"], memory["draws"]))
        is_real = np.arange(len(scores)) < len(columns)

        # From here on, only the FDR estimate distinguishes columns from shadows.
        rank = _rank_pool(scores, memory.get("previous_rank"), round.context.rng("ties"))
        estimates = self.margin * _estimate_fdr(rank, is_real, k)
        step = max(1, len(scores) // (2 if len(scores) > SMALL_POOL_SIZE else 5))
        max_dropped = step if round.rescoring_helps else len(scores)
        valid_cuts = np.flatnonzero(estimates[: max_dropped + 1] <= self.fdr + 1e-12)
        survives = rank >= (valid_cuts[0] if len(valid_cuts) else max_dropped)
        survivors = columns[survives[is_real]]
        done = bool(len(valid_cuts)) or not len(survivors)

        q_by_rank = np.minimum(np.minimum.accumulate(estimates), memory["min_estimate"])
        reasons = dict.fromkeys(columns.tolist(), "Not significant against permuted shadows")
        return Verdict(
            survivors=survivors,
            selected=survivors if done else survivors[:0],
            done=done,
            reasons=reasons | dict.fromkeys(survivors.tolist(), "Outscores nearly all shadows"),
            details={"q_value": np.maximum(q_by_rank[rank[is_real]], self.margin / k).round(12)},
            claim=self._create_claim(round),
            memory={
                "sources": memory["sources"][survives[~is_real]],
                "draws": memory["draws"][survives[~is_real]],
                "previous_rank": np.argsort(np.argsort(rank[survives])),
                "min_estimate": q_by_rank[min(max_dropped, len(q_by_rank) - 1)],
            },
            metrics={
                "shadows": len(memory["draws"]),
                "best_shadow": scores[~is_real].max(initial=scores.min()),
            },
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            f"Columns competed with {self._n_copies} fixed shadows each, and the weakest were "
            f"eliminated until the shadows that remained, with a margin of {self.margin:g}, "
            f"implied a nominal false-discovery rate of {100 * self.fdr:g}%."
        )

    @property
    def _n_copies(self) -> int:
        return self.copies or math.ceil(self.margin / self.fdr - 1e-9)

    def _create_claim(self, round: Round) -> Claim:
        design = round.data.table.design
        if not design.permutable:
            return Claim.withheld(
                "shadows cannot imitate autocorrelation or subject-specific slopes, which the "
                "backend 'screen' allows for"
            )
        if round.data.task == Task.SURVIVAL:
            return Claim.withheld("shadows cannot imitate a column that drives only the censoring")
        if round.guarantee is not Guarantee.EXCHANGEABLE:
            return Claim.withheld("that needs shadows that are exchangeable with noise")
        if design.log_permutations < math.log(MIN_PERMUTATIONS):
            return Claim.withheld("the design leaves too few ways to permute the rows")
        return create_fdr_claim(self.fdr, "pure noise")


def _rank_pool(scores: Array, previous_rank: Array | None, rng: np.random.Generator) -> Index:
    """Rank from 0 for the lowest. The previous round has half the weight, to reduce noise."""
    tie_breakers = rng.permutation(len(scores))
    rank = np.argsort(np.lexsort((tie_breakers, scores)))
    if previous_rank is None:
        return rank
    return np.argsort(np.lexsort((tie_breakers, rank + previous_rank / 2)))


def _estimate_fdr(rank: Index, is_real: Mask, k: int) -> Array:
    """Return (1 + D) / (k·R) after dropping the lowest 0, 1, 2, … of the pool."""
    n_real = np.cumsum(np.bincount(rank[is_real], minlength=len(rank))[::-1])[::-1]
    n_shadows = np.arange(len(rank), 0, -1) - n_real
    return np.where(n_real > 0, (1 + n_shadows) / (k * np.maximum(n_real, 1)), np.inf)
