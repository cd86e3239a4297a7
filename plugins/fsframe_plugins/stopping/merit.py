"""Searches for the set of columns with the highest CFS merit."""

import heapq
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, ClassVar

import numpy as np

from fsframe import Component, Data, Round, Slot, Verdict, component, nested, parameter
from fsframe_plugins.measures.merit import Merit, Subset


class MeritSearch(Component):
    """Base class of the merit searches, which index the survivors from 0."""

    takes_weights = True

    def search_subsets(self, merit: Merit, data: Data, round: Round) -> Subset:
        raise NotImplementedError

    def decide(self, round: Round) -> Verdict:
        data = round.data.with_forced(round.survivors)
        merit = Merit.from_data(data, round.context)
        best = self.search_subsets(merit, data, round)
        scores = merit.relevance[: len(round.survivors)] if round.measured is None else None
        return Verdict.final(
            round,
            round.survivors[sorted(best)],
            "In the set of highest merit",
            "Would not raise the set's merit",
            scores=scores,
            metrics={"merit": merit(best)},
        )


@component
class MeritForward(MeritSearch):
    """Add the column that raises the merit most, until none does, as FFSG does.

    References
    ----------
    Hua, Zhou, Hua et al. (2020), "Strong approximate Markov blanket and its application on
    filter-based feature selection", Applied Soft Computing 87.
    """

    def search_subsets(self, merit: Merit, data: Data, round: Round) -> Subset:
        return merit.select_forward(frozenset())


@component
class MeritFall(MeritSearch):
    """Extend a ranking's prefix until the merit first falls: a baseline in the SOMMB paper.

    References
    ----------
    Wang, Ji, Chen, Wang and Huang (2023), "Feature selection based on samples overlapping
    characteristic and modified Markov blanket", doi:10.19734/j.issn.1001-3695.2022.08.0401.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "su"}

    def search_subsets(self, merit: Merit, data: Data, round: Round) -> Subset:
        order, size = np.argsort(-round.scores(), kind="stable").tolist(), 1
        while size < len(order) and merit(order[: size + 1]) >= merit(order[:size]):
            size += 1
        return frozenset(order[:size])


@component
class BestFirst(MeritSearch):
    """CFS with best-first search: always expand the unexpanded subset of highest merit.

    Parameters
    ----------
    patience
        Stop after this many consecutive expansions without improvement.

    References
    ----------
    Hall (1998), "Correlation-based feature subset selection for machine learning", thesis,
    University of Waikato.
    """

    patience: int = parameter(5, least=1)

    def search_subsets(self, merit: Merit, data: Data, round: Round) -> Subset:
        def iter_children(parent: Subset) -> Iterator[tuple[float, Subset]]:
            merits = merit.score_additions(parent)
            for j in np.argsort(-merits, kind="stable")[: np.isfinite(merits).sum()].tolist():
                yield -merits[j], parent | {j}

        def push_next(siblings: Iterator[tuple[float, Subset]]) -> None:
            """Queue the best remaining child of an expanded subset."""
            if child := next(siblings, None):
                heapq.heappush(queue, (child[0], next(tiebreaker), child[1], siblings))

        queue: list[tuple[float, int, Subset, Iterator[tuple[float, Subset]]]] = []
        best: Subset = frozenset()
        tiebreaker, seen, n_stalled = count(), {best}, 0
        push_next(iter_children(best))
        while queue and n_stalled < self.patience:
            loss, _, subset, siblings = heapq.heappop(queue)
            push_next(siblings)
            if subset not in seen:
                seen.add(subset)
                best, n_stalled = (subset, 0) if -loss > merit(best) else (best, n_stalled + 1)
                push_next(iter_children(subset))
        return best


@component
class GroupSearch(MeritSearch):
    """PGVNS: variable neighborhood search on the merit, within a redundancy filter's groups.

    Parameters
    ----------
    groups
        The filter that gives the initial subset, and whose groups are the neighborhoods.
    max_shakes
        Stop when perturbations of 1, 2, … this many moves all fail to improve the merit.

    References
    ----------
    García-Torres, Gómez-Vela, Melián-Batista et al. (2016), "High-dimensional feature selection via
    feature grouping: a variable neighborhood search approach", Information Sciences 326.
    """

    groups: Any = nested(Slot.REDUNDANCY, default="fcbf")
    max_shakes: int = parameter(5, least=1)

    def search_subsets(self, merit: Merit, data: Data, round: Round) -> Subset:
        cover = self.groups.group(data, round.context.child("groups"))
        rng = round.context.rng("shakes")
        p = len(round.survivors)
        best, shakes = frozenset(np.flatnonzero(cover[:p] == np.arange(p)).tolist()), 1
        while shakes <= self.max_shakes:
            shaken = best
            for _ in range(shakes):
                if rng.random() < len(shaken) / p:
                    member = int(rng.choice(sorted(shaken)))
                    neighbor = int(rng.choice(np.flatnonzero(cover[:p] == cover[member])))
                    shaken = shaken - {member} | {neighbor}
                else:
                    shaken |= {int(rng.integers(p))}
            improved = merit.eliminate_backward(merit.select_forward(shaken))
            best, shakes = (improved, 1) if merit(improved) > merit(best) else (best, shakes + 1)
        return best
