"""Sequential forward and backward search, optionally floating (Pudil et al. 1994)."""

from typing import Any, Literal

import numpy as np

from fsframe import Component, Context, Data, Result, Round, Task, Verdict, component, parameter
from fsframe.validation import CurveFacts, SubsetScorer, build_fold_facts, limit_split_rows
from fsframe_plugins.stopping.validation_text import describe_model

Subset = frozenset[int]


@component
class Sequential(Component):
    """Add or remove one column at a time, whichever gives the best cross-validated score.

    Parameters
    ----------
    estimator
        The model that scores a subset: an alias, a `Model` or a scikit-learn model.
    scoring
        A metric name or a scorer. By default AUC for two classes, the Brier score for more, or
        squared error.
    direction
        Start from no columns and add, or from all and remove.
    floating
        After each step, step the other way for as long as that improves on the current subset and
        on the best one of the new size.
    k
        How many to keep, beside the forced ones. By default a forward search stops before a step
        that gains at most its standard error, and a backward one before a step that loses more.
    n_folds
        The folds, unless the selector has a `cv`.
    max_rows
        A taller table is sampled.

    References
    ----------
    Pudil, Novovičová and Kittler (1994), "Floating search methods in feature selection", Pattern
    Recognition Letters 15(11).
    """

    estimator: Any = "linear"
    scoring: Any = None
    direction: Literal["forward", "backward"] = "forward"
    floating: bool = False
    k: int | None = parameter(None, least=1)
    n_folds: int = parameter(5, least=2)
    max_rows: int = parameter(20_000, least=10)

    tasks = tuple(Task)
    takes_weights = adjusts = True

    def check(self, data: Data) -> None:
        scorer = SubsetScorer.from_data(self.estimator, self.scoring, data, Context(), self.n_folds)
        scorer.validator.learner.check()

    def decide(self, round: Round) -> Verdict:
        context, columns = round.context, round.survivors.tolist()
        _, data = limit_split_rows(self.max_rows, round.data, context, "The search")
        scorer = SubsetScorer.from_data(self.estimator, self.scoring, data, context, self.n_folds)
        best: dict[int, Subset] = {}
        selected = self._search(scorer, frozenset(columns), best)

        sizes = sorted(best)
        curve = scorer.compute_scores([best[size] for size in sizes])
        context.record(
            curve=CurveFacts(size=sizes, score=curve.tolist()),
            folds=build_fold_facts(data, scorer.jackknife.splits),
        )
        with_column = scorer.compute_scores([selected | {j} for j in columns])
        return Verdict.final(
            round,
            np.array(sorted(selected), np.intp),
            f"In the subset that the {self.direction} search found",
            f"Not in the subset that the {self.direction} search found",
            scores=with_column - scorer.compute_scores([selected - {j} for j in columns]),
            limits="The search chose by these cross-validated scores, so they are optimistic.",
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        search = f"floating {self.direction} search (Pudil et al. 1994)"
        return (
            f"A sequential {search if self.floating else f'{self.direction} search'} compared "
            f"subsets by the cross-validated score of {describe_model(self.estimator)}, and "
            f"stopped {f'at {self.k} columns' if self.k else 'by the standard error of each step'}."
        )

    def _search(self, scorer: SubsetScorer, pool: Subset, best: dict[int, Subset]) -> Subset:
        """Return the selection, and fill `best` with the best subset of each size."""

        def is_better(subset: Subset, *rivals: Subset | None) -> bool:
            score, *others = scorer.compute_scores([subset, *(r for r in rivals if r is not None)])
            return all(score > other for other in others)

        def take_step(subset: Subset, movable: Subset) -> Subset:
            """Add or remove the best of `movable`. The lowest column indices win a tie."""
            neighbors = sorted((subset ^ {j} for j in movable), key=sorted)
            return neighbors[scorer.compute_scores(neighbors).argmax()]

        start = Subset() if self.direction == "forward" else pool
        size = min(self.k, len(pool)) if self.k else len(pool - start)
        current = best[len(start)] = start
        while len(current) != size:
            previous, current = current, take_step(current, pool - (current ^ start))
            if is_better(current, best.get(len(current))):
                best[len(current)] = current
            if not self.k and _is_preferred(scorer, best[len(previous)], best[len(current)]):
                return best[len(previous)]
            last_moved = current ^ previous
            while self.floating and len(moved := current ^ start) > 2:
                candidate = take_step(current, moved - last_moved)
                if not is_better(candidate, current, best[len(candidate)]):
                    break
                current = best[len(candidate)] = candidate
        return best[size]


def _is_preferred(scorer: SubsetScorer, subset: Subset, other: Subset) -> bool:
    """Of two subsets, prefer the smaller unless the larger gains more than the standard error."""
    smaller, larger = sorted([subset, other], key=len)
    gain = scorer.estimate_score(larger) - scorer.estimate_score(smaller)
    is_gain = gain.score > gain.compute_variance(conditional=True).standard_error
    return subset == (larger if is_gain else smaller)
