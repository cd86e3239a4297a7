"""One component of each kind."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from fsframe import (
    Component,
    Context,
    Data,
    Index,
    Round,
    Sampler,
    Scores,
    ShadowGenerator,
    Table,
    Verdict,
    component,
    filled,
    parameter,
)


@component
class CircularShift(Component):
    """Rotate the rows, so that a shadow keeps its source's autocorrelation."""

    def prepare(self, table: Table, context: Context) -> Sampler:
        n_rows, order = table.n_rows, table.design.order
        time_order = np.arange(n_rows) if order is None else np.argsort(order, kind="stable")

        def sample_shadows(columns: Index, draw: int) -> Table:
            shift = context.rng(draw).integers(n_rows // 10 + 1, n_rows - n_rows // 10)
            rows = np.roll(time_order, shift)[np.argsort(time_order)]
            return table.take(columns).permute(rows[None])

        return sample_shadows


@component
class RankCorrelation(Component):
    """The absolute Spearman correlation with the target, or with the best-fitting class."""

    def score(self, data: Data, context: Context) -> Scores:
        target = np.eye(data.n_classes)[data.y] if data.n_classes else data.y[:, None]
        correlations = _normalize_ranks(data.table.values()).T @ _normalize_ranks(target)
        return np.asarray(np.abs(correlations).max(axis=1))


@component
class NearDuplicates(Component):
    """Keep the first of any columns whose rank correlation reaches `threshold`."""

    threshold: float = parameter(0.98, above=0, most=1)

    takes_weights = adjusts = True
    sees_target = False

    def group(self, data: Data, context: Context) -> Index:
        ranks, covered_by = _normalize_ranks(data.table.values()), np.full(data.table.n_columns, -1)
        for column in np.argsort(~data.forced, kind="stable"):
            if covered_by[column] < 0:
                is_duplicate = np.abs(ranks[:, column] @ ranks) >= self.threshold
                covered_by[is_duplicate & (covered_by < 0) & ~data.forced] = column
                covered_by[column] = column
        return covered_by


@component
class StableWins(Component):
    """Keep the columns that beat the best of fresh shadows in `share` of `n_rounds` rounds."""

    n_rounds: int = parameter(20, least=1)
    share: float = parameter(0.9, above=0, most=1)

    defaults: ClassVar[Mapping[str, Any]] = {"shadows": "shuffle", "importance": "rank_correlation"}
    requires = (ShadowGenerator,)
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        scores, shadow_scores = round.contest(round.survivors, draws=round.number)
        wins = round.memory.get("wins", 0) + (scores > shadow_scores.max())
        n_completed = round.number + 1
        reasons = [f"Won {count} of {n_completed} rounds" for count in wins]
        return Verdict(
            selected=round.survivors[wins >= self.share * n_completed],
            done=n_completed == self.n_rounds,
            reasons=dict(zip(round.survivors.tolist(), reasons, strict=True)),
            details={"wins": wins},
            memory={"wins": wins},
            progress=n_completed / self.n_rounds,
        )


def _normalize_ranks(values: Any) -> Any:
    """Return centred ranks of unit norm, whose inner products are Spearman correlations."""
    ranks = stats.rankdata(filled(values), axis=0) - (len(values) + 1) / 2
    return ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)
