"""The interface between the engine and a stopping rule."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, Protocol

import attrs
import numpy as np

from fsframe.contracts.context import Context
from fsframe.contracts.evidence import Claim, Evidence
from fsframe.contracts.posterior import CredibleSet, Posterior
from fsframe.data.arrays import Index, Scores, validate_indices
from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.errors import InputError
from fsframe.kernels import Array

Sampler = Callable[[Index, int], Table | Array]
"""`sampler(columns, draw)`: one shadow for each column, as a table or as (rows, columns) floats.

The same column and draw must always give the same values.
"""


class Guarantee(StrEnum):
    """What shadows guarantee. A rule may state an error rate only under the one it needs.

    Attributes
    ----------
    NONE
        Nothing.
    EXCHANGEABLE
        They are exchangeable with columns that are pure noise.
    KNOCKOFF
        Swapping any columns with their shadows leaves the joint distribution as it is.
    """

    NONE = "none"
    EXCHANGEABLE = "exchangeable"
    KNOCKOFF = "knockoff"


class EvidenceSource(Protocol):
    """The engine's side of a `Round`."""

    def compute_scores(self, data: Data, context: Context) -> tuple[Scores, Scores | None]: ...
    def compute_evidence(self, data: Data, context: Context) -> Evidence: ...
    def compute_posterior(self, data: Data, context: Context) -> Posterior: ...
    def draw_shadows(self, columns: Index, draw: int) -> Table: ...


@attrs.frozen(eq=False, kw_only=True)
class Verdict:
    """A stopping rule's output for one round. Columns are positions in `round.data`.

    Attributes
    ----------
    selected
        The selection if the run ended now.
    done
        Whether the run ends now.
    survivors
        The candidates of the next round; by default, those of this one.
    tentative
        Neither selected nor rejected.
    sets
        Disjoint credible sets, if the rule forms any. They fill the result's
        `set`, counted from 1, and need the detail `probability`.
    scores
        One for each of `round.survivors`; by default, the last that the round measured.
    reasons
        The reason for a column's decision. The result shows the last one given.
    details
        More columns for the result table, each with a number or text for each of `round.survivors`.
        NaN and "" mean no value. The table's own column names are refused.
        `covered_by_index` holds column positions or -1, and fills `covered_by` with their names.
    evidence
        That of `round.evidence()`, for the result to show. It supplies the missing `reasons`.
    claim
        The error rate of `selected`. The result shows the last verdict's, unless a filter that has
        seen the target, or padding, voids it.
    limits
        In a sentence or two, the limitations of the selection.
    memory
        Passed to the next round: the rule's entire state.
    metrics
        JSON values for the log and the result's history.
    progress
        The fraction of the work that is done, if known.
    """

    selected: Index
    done: bool
    survivors: Index | None = None
    tentative: Index = attrs.Factory(lambda: np.empty(0, np.intp))
    sets: Sequence[CredibleSet] | None = None
    scores: Scores | None = None
    reasons: Mapping[int, str] = attrs.Factory(dict)
    details: Mapping[str, Array] = attrs.Factory(dict)
    evidence: Evidence | None = None
    claim: Claim | None = None
    limits: str | None = None
    memory: Mapping[str, Array] = attrs.Factory(dict)
    metrics: Mapping[str, Any] = attrs.Factory(dict)
    progress: float | None = None

    @classmethod
    def final(
        cls, round: "Round", selected: Index, why: str, why_not: str, **more: Any
    ) -> "Verdict":
        """End the run.

        Parameters
        ----------
        round
            The last round.
        selected
            The selection.
        why, why_not
            The reason for the selected columns, and that for the other survivors.
        **more
            Other fields, such as `scores`.

        Returns
        -------
        Verdict
            One that is `done`.
        """
        reasons = dict.fromkeys(round.survivors.tolist(), why_not)
        reasons |= dict.fromkeys(np.asarray(selected).tolist(), why)
        return cls(selected=selected, reasons=reasons, done=True, **more)


@attrs.define(eq=False)
class Round:
    """One round's evidence, computed only when the stopping rule requests it.

    Attributes
    ----------
    number
        Counted from 0.
    data
        All columns, and the target.
    survivors
        The remaining candidates. Forced columns are never among them.
    memory
        That of the last verdict.
    context
        With random streams specific to this round.
    guarantee
        What the shadows guarantee, under this design and after this filter.
    rescoring_helps
        What the importance backend declares as `gains_from_rounds`.
    has_p_values
        Whether the backend is a `PValueBackend` for this task.
    has_shadows
        Whether the selector has a shadow generator, for a rule that can do without one.
    measured
        The survivors' most recently computed scores.
    shown
        What the backend passed to `Context.show` for the result to display instead, or None.
    """

    number: int
    data: Data
    survivors: Index
    memory: Mapping[str, Array]
    context: Context
    guarantee: Guarantee
    rescoring_helps: bool
    has_p_values: bool
    _source: EvidenceSource
    has_shadows: bool = False
    measured: Scores | None = attrs.field(default=None, init=False)
    shown: Scores | None = attrs.field(default=None, init=False)

    def child(self, *purpose: str | int) -> "Round":
        """Return this round with independent random streams, for one of many resamples.

        Calls on one round share the backend's seed and the column order, so they share its random
        errors too. A child does not move the progress bar, and the result does not show its
        scores: set `Verdict.scores`.

        Parameters
        ----------
        *purpose
            Strings and integers that identify the resample.

        Returns
        -------
        Round
            With the same data, survivors and shadows.
        """
        return attrs.evolve(self, context=self.context.child(*purpose).quiet())

    def scores(self, *, rows: Index | None = None, n_wanted: int | None = None) -> Scores:
        """Compute the importance of each survivor.

        Parameters
        ----------
        rows
            Score on these rows only.
        n_wanted
            Lets a backend skip the work of ordering the columns below that many.

        Returns
        -------
        ndarray of float
            One score for each survivor.
        """
        data = _take_rows(self.data.with_forced(self.survivors), rows)
        return self._compute_scores(data, n_wanted)[: len(self.survivors)]

    def ranking(self, *, rows: Index | None = None, n_wanted: int | None = None) -> Index:
        """Rank the survivors, most important first.

        Parameters
        ----------
        rows
            Score on these rows only.
        n_wanted
            Return only that many.

        Returns
        -------
        ndarray of int
            Positions in `data`.
        """
        order = np.argsort(-self.scores(rows=rows, n_wanted=n_wanted), kind="stable")
        return self.survivors[order[:n_wanted]]

    def evidence(self) -> Evidence | None:
        """Test each survivor, with partners as positions in `data`.

        Returns
        -------
        Evidence or None
            None, at no cost, if the backend has no p-values.
        """
        if not self.has_p_values:
            return None
        tested, context = self._list_modelled_columns(), self.context.child("importance")
        evidence = self._source.compute_evidence(self.data.take(tested), context)
        evidence = evidence.renumbered(tested).take(np.arange(len(self.survivors)))
        ranking = evidence.ranking_scores
        self.measured = evidence.scores if ranking is None else ranking
        self.shown = evidence.scores
        return evidence

    def posterior(self) -> Posterior:
        """Sample which survivors are drivers. The backend must be a `PosteriorBackend`.

        Returns
        -------
        Posterior
            With columns as positions in `data`.
        """
        modelled, context = self._list_modelled_columns(), self.context.child("importance")
        posterior = self._source.compute_posterior(self.data.take(modelled), context)
        return posterior.among(self.data.table.n_columns, modelled)

    def contest(
        self, columns: Index, draws: Index | int, *, rows: Index | None = None
    ) -> tuple[Scores, Scores]:
        """Score the survivors together with shadows.

        Parameters
        ----------
        columns
            The column that each shadow imitates; a column may be repeated.
        draws
            Which of its shadows: one number for all, or one for each.
        rows
            Score on these rows only. The shadows are drawn on all rows, so one draw is the same
            column in every subsample.

        Returns
        -------
        real, shadows : ndarray of float
            The scores of the survivors, and of the shadows.
        """
        real = self.data.with_forced(self.survivors)
        columns = validate_indices("columns", columns, self.data.table.n_columns)
        if np.size(draws) not in (1, len(columns)):
            raise InputError(f"draws: expected 1 or {len(columns)} indices, got {np.size(draws)}")
        draws = np.broadcast_to(draws, columns.shape)
        blocks = [self._source.draw_shadows(columns[draws == d], int(d)) for d in np.unique(draws)]
        unmarked = np.zeros(len(columns), bool)
        pool = attrs.evolve(
            real,
            table=Table.join([real.table, *blocks]),
            forced=np.r_[real.forced, unmarked],
            covariates=np.r_[real.covariates, unmarked],
            feature_groups=None,
            stream=None,
        )
        scores, shadows = self._compute_scores(_take_rows(pool, rows)), np.empty(len(columns))
        self.shown = None  # the result shows the scores that were compared with the shadows'
        shadows[np.argsort(draws, kind="stable")] = scores[real.table.n_columns :]
        return scores[: len(self.survivors)], shadows

    def _list_modelled_columns(self) -> Index:
        return np.concatenate([self.survivors, np.flatnonzero(self.data.forced)])

    def _compute_scores(self, data: Data, n_wanted: int | None = None) -> Scores:
        """Score the columns in shuffled order, since backends break ties by position."""
        order = self.context.rng("column order").permutation(data.table.n_columns)
        context = attrs.evolve(self.context.child("importance"), n_wanted=n_wanted)
        scores, shown = self._source.compute_scores(data.take(order), context)
        inverse_order = np.argsort(order)
        survivor_indices = inverse_order[: len(self.survivors)]
        self.measured = scores[survivor_indices]
        self.shown = None if shown is None else shown[survivor_indices]
        return scores[inverse_order]


def _take_rows(data: Data, rows: Index | None) -> Data:
    if rows is None:
        return data
    return data.take_rows(validate_indices("rows", rows, data.table.n_rows, min_count=1))
