"""A selector as the importance backend of another."""

from collections import deque

import attrs
import numpy as np
from scipy.stats import rankdata

from fsframe.config.assembly import assemble_plan
from fsframe.contracts.components import get_declaration
from fsframe.contracts.context import VIOLATIONS, Context
from fsframe.data.arrays import Scores
from fsframe.data.data import Data
from fsframe.engine.loop import run_plan
from fsframe.selection.nesting import describe_selector, list_components, report_unused_slots
from fsframe.selection.result import Result
from fsframe.selection.selector import Selector


class SelectorBackend(Selector):
    """Score each column by its rank under a whole selector: the selected columns come first.

    A `Selector` in the importance slot is converted to this class. It yields no p-values, and the
    error rate of its own rule does not pass to the outer result.

    Parameters
    ----------
    shadows, importance, redundancy, stop
        As in `Selector`.
    task, positive, reference, interact_with, effect_scale, min_effect, keep, feature_groups
        Set these on the outer selector.
    min_features, cv, group_by, stratify_by, order_by, adjust_for, gap, infer_design, schema
        Likewise.
    checkpoint, random_state, n_jobs, verbose
        Ignored: those of the outer selector apply.
    """

    group = explain_groups = None  # type: ignore[assignment]  # it is not a filter
    gains_from_rounds = False

    @property
    def shadow_conflict(self) -> str | None:
        """Why the scores of one of its backends are invalid beside shadows."""
        conflicts = (get_declaration(part, "shadow_conflict") for part in list_components(self))
        return next(filter(None, conflicts), None)

    def score(self, data: Data, context: Context) -> Scores:  # type: ignore[override]
        """Run the selector, and rank by decision, then by rounds survived, then by score.

        Parameters
        ----------
        data, context
            The outer selector's.

        Returns
        -------
        ndarray of float
            Ranks from 1 for the worst column. Tied columns share their mean rank.
        """
        # No checkpoint: a rule may score several samples of rows under one context path.
        inner = attrs.evolve(context, facts={}, call_log=[], checkpoint=None, n_wanted=None)
        plan = assemble_plan(self.get_params(deep=False))
        [state] = deque(run_plan(plan, data, inner.quiet()), maxlen=1)
        report_unused_slots(plan, state, inner)
        for reason in inner.facts.get(VIOLATIONS, ()):
            context.withhold_claim(reason)
        decision = np.zeros(len(state.cover))
        decision[state.tentative], decision[state.selected] = 1, 2
        keys = np.c_[decision, np.where(decision == 2, 0, state.rounds), state.scores]
        return np.asarray(rankdata(np.unique(keys, axis=0, return_inverse=True)[1]))

    def methods_sentence(self, data: Data, result: Result) -> str:
        """Describe this selector as the backend of another.

        Parameters
        ----------
        data, result
            The outer selector's.

        Returns
        -------
        str
            One sentence.
        """
        return f"Columns were ranked by {describe_selector(self)}, its selection first."
