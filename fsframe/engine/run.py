"""One run of a plan: its components behind dispatchers, as the loop and a `Round` call them."""

import attrs
import numpy as np

from fsframe.contracts.components import get_declaration
from fsframe.contracts.context import QUALIFICATIONS, VIOLATIONS, Context
from fsframe.contracts.evidence import Claim, Evidence
from fsframe.contracts.grouping import Grouping
from fsframe.contracts.posterior import Posterior
from fsframe.contracts.protocols import (
    PROTOCOLS,
    PosteriorBackend,
    Slot,
)
from fsframe.contracts.round import Guarantee, Round, Sampler, Verdict
from fsframe.data.arrays import Index, Scores
from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.data.target import Task
from fsframe.engine.dispatcher import Dispatcher, explain_filter
from fsframe.engine.plan import Plan


@attrs.define(eq=False)
class Run:
    """A plan on one problem. Calls are logged in `context.call_log`."""

    plan: Plan
    data: Data
    context: Context
    _sampler: Sampler | None = attrs.field(default=None, init=False)
    _dispatchers: dict[Slot, Dispatcher] = attrs.field(factory=dict, init=False)

    def filter_columns(self) -> Grouping:
        if self.plan.redundancy is None or self.data.forced.all():
            return Grouping(np.arange(self.data.table.n_columns))
        dispatcher = self._get_dispatcher(Slot.REDUNDANCY)
        return explain_filter(dispatcher, self.data, self.context.child("redundancy"))

    def compute_scores(self, data: Data, context: Context) -> tuple[Scores, Scores | None]:
        """Return the scores, and the values that the backend passed to `Context.show`, if any."""
        context = attrs.evolve(context, shown=[])
        scores = self._get_dispatcher(Slot.IMPORTANCE).score(data, context)
        return scores, context.shown[-1][1] if context.shown else None

    def compute_evidence(self, data: Data, context: Context) -> Evidence:
        evidence: Evidence = self._get_dispatcher(Slot.IMPORTANCE).evidence(data, context)
        return evidence

    def compute_posterior(self, data: Data, context: Context) -> Posterior:
        self.plan.require_protocol(PosteriorBackend, data)
        posterior: Posterior = self._get_dispatcher(Slot.IMPORTANCE).posterior(data, context)
        return posterior

    def draw_shadows(self, columns: Index, draw: int) -> Table:
        if self._sampler is None:
            generator = self._get_dispatcher(Slot.SHADOWS)
            self._sampler = generator.prepare(self.data.table, self.context.child("shadows"))
        if isinstance(shadows := self._sampler(columns, draw), Table):
            return shadows
        categorical = self.data.table.categorical[columns]
        return Table.of(np.asarray(shadows), categorical=categorical, n_jobs=self.context.n_jobs)

    def decide(self, round: Round) -> Verdict:
        """Return the rule's verdict, without an error rate that a called component voids."""
        verdict: Verdict = self._get_dispatcher(Slot.STOP).decide(round)
        claim, details = verdict.claim, dict(verdict.details)
        if claim and (reason := self._find_violation(not claim.is_withheld and verdict.done)):
            claim = Claim.withheld(reason)
        elif claim and not claim.is_withheld:
            sentences = [claim.statement, *self.context.facts.get(QUALIFICATIONS, ())]
            claim = attrs.evolve(claim, statement=" ".join(sentences))
        if claim and claim.fdr is None:
            details.pop("q_value", None)
        return attrs.evolve(verdict, details=details, claim=claim)

    @property
    def guarantee(self) -> Guarantee:
        """The shadows' guarantee, under this design and after the filters that were called."""
        data = self.data
        # A column that drives the censoring is not independent of the martingale residuals.
        is_conditional = data.covariates.any() or data.task == Task.SURVIVAL
        if self._has_supervised_filter() or not data.table.design.permutable or is_conditional:
            return Guarantee.NONE
        return Guarantee(get_declaration(self.plan.shadows, "guarantee"))

    def _has_supervised_filter(self) -> bool:
        filters = self.plan.list_called(self.context.call_log, Slot.REDUNDANCY)
        return any(get_declaration(component, "sees_target") for component in filters)

    def _find_violation(self, checks_shadows: bool) -> str | None:
        """Return why no error rate holds. Checking the shadows may take a pass over the table."""
        if self._has_supervised_filter():
            return "a filter that has seen the target preselected the columns"
        if violations := self.context.facts.get(VIOLATIONS):
            return "; ".join(violations)
        generators = self.plan.list_called(self.context.call_log, Slot.SHADOWS)
        reasons = (get_declaration(g, "voids_guarantee")(self.data) for g in generators)
        return next(filter(None, reasons), None) if checks_shadows else None

    def _get_dispatcher(self, slot: Slot) -> Dispatcher:
        if slot not in self._dispatchers:
            if slot in (Slot.SHADOWS, Slot.IMPORTANCE):  # a rule need not declare `requires`
                self.plan.require_protocol(PROTOCOLS[slot], self.data)
            component = getattr(self.plan, slot)
            self._dispatchers[slot] = Dispatcher(component, slot.value, self.context.call_log)
        return self._dispatchers[slot]
