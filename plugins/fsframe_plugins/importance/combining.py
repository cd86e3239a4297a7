"""Backends that wrap other backends."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    RecipeError,
    Result,
    Scores,
    Slot,
    component,
    nested,
    parameter,
)
from fsframe_plugins.numerics.matrices import standardize_columns


@component
class Blend(Component):
    """The sum of several backends' scores, each scaled over the columns.

    Parameters
    ----------
    backends
        Importance backends, by name or as objects.
    scale
        "standard" gives each backend's scores mean 0 and variance 1. "total" sets negative scores
        to 0 and divides by the sum, so that the blend is in fractions of the total importance.
    """

    backends: Sequence[Any] = nested(Slot.IMPORTANCE, default=("screen", "forest"))
    scale: Literal["standard", "total"] = "standard"

    takes_weights = takes_residuals = True

    def check(self, data: Data) -> None:
        if not self.backends:
            raise RecipeError("backends: name at least one")

    def methods_sentence(self, data: Data, result: Result) -> str:
        scaled = "standardised" if self.scale == "standard" else "normalised"
        return f"The score was the sum of {len(self.backends)} {scaled} parts, as follows."

    def score(self, data: Data, context: Context) -> Scores:
        scores = [backend.score(data, context.child(i)) for i, backend in enumerate(self.backends)]
        parts = np.array(scores, float).T
        if self.scale == "standard":
            return np.asarray(standardize_columns(parts).sum(axis=1))
        totals = parts.clip(0).sum(axis=0)
        return np.asarray((parts.clip(0) / np.where(totals > 0, totals, 1)).sum(axis=1))


@component
class Halving(Component):
    """Recursive feature elimination: a column's score is its rank in the elimination order.

    Parameters
    ----------
    backend
        The importance backend that scores each step.
    careful_below
        Each step drops `step` of the columns while more than this many remain, then half as much.
    step
        The fraction of the remaining columns that a step drops.
    momentum
        The weight of the previous step's scores, which are added to the new ones. This averages
        out a randomized backend's noise, and orders the columns that it gives equal scores.
    """

    backend: Any = nested(Slot.IMPORTANCE, default="forest")
    careful_below: int = parameter(200, least=0)
    step: float = parameter(0.5, above=0, most=0.9)
    momentum: float = parameter(0.0, least=0, most=1)

    takes_weights = takes_residuals = True
    gains_from_rounds = False

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Columns were ranked by recursive elimination, which dropped the weakest "
            f"{100 * self.step:g}% at a time ({50 * self.step:g}%, from {self.careful_below} down) "
            "and scored the rest again."
        )

    def score(self, data: Data, context: Context) -> Scores:
        remaining, ranks = np.flatnonzero(~data.forced), np.zeros(len(data.forced))
        n_candidates, totals = len(remaining), np.zeros(len(ranks))
        while len(remaining) > 1:
            scores = self.backend.score(data.with_forced(remaining), context.child(len(remaining)))
            totals[remaining] = self.momentum * totals[remaining] + scores[: len(remaining)]
            order = remaining[np.argsort(totals[remaining], kind="stable")]
            ranks[order] = np.arange(n_candidates - len(remaining), n_candidates)
            step = self.step if len(remaining) > self.careful_below else self.step / 2
            remaining = np.sort(order[max(1, int(step * len(remaining))) :])
        return ranks
