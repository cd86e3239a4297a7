"""The table columns, reasons, facts and notices that report the evidence for each feature."""

from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np

from fsframe import Data, Index, Round, Verdict
from fsframe.kernels import Array
from fsframe.validation import build_fold_facts
from fsframe_plugins.stopping.prune.evidence import (
    Contributions,
    EvidenceSource,
    compute_contributions,
    detect_declines,
)
from fsframe_plugins.stopping.prune.evidence_columns import (
    compute_column_psi,
    find_covering_columns,
)
from fsframe_plugins.stopping.prune.nested_search import SearchOutcome


def add_evidence(
    verdict: Verdict, round: Round, outcome: SearchOutcome, source: EvidenceSource
) -> Verdict:
    """Add the details and the candidates' reasons, and record the facts and the notices."""
    context, data = round.context, round.data
    if outcome.job.validator.learner.is_text.any():  # no surrogate can read free text
        source = "refit"
    contributions = compute_contributions(outcome, source, context)
    columns = _build_columns(round, outcome, contributions)
    text = _EvidenceText(data, outcome, contributions, columns)
    splits = [(rows, rows) for rows in contributions.period_rows]
    periods = [fold["test_period"] for fold in build_fold_facts(data, splits)]
    context.record(evidence={"source": source, **text.list_contributions(periods)})
    if dominance := text.describe_dominance():
        context.record(summary=f"{context.facts['summary']}\n{dominance}")
    for notice in text.list_notices(periods):
        context.notice(notice)
    details = {name: values[round.survivors] for name, values in columns.items()}
    return attrs.evolve(
        verdict, reasons={**verdict.reasons, **text.list_reasons()}, details=details
    )


def _build_columns(
    round: Round, outcome: SearchOutcome, contributions: Contributions
) -> dict[str, Array]:
    """Return the table's columns, by column of the data. A group's members share its figures."""
    table, groups, rng = round.data.table, outcome.job.groups, round.context.rng("evidence")

    def expand_to_columns(indices: Index, values: Array) -> Array:
        by_group = np.full(len(groups) + 1, np.nan)  # the last is for columns without a group
        by_group[indices] = values
        return by_group[groups.column_groups]

    columns, is_kept = {}, contributions.is_kept
    for name, mask in (("loss_if_dropped", is_kept), ("gain_if_added", ~is_kept)):
        for suffix, values in zip(("", "_low", "_high"), contributions.estimates.T, strict=True):
            columns[name + suffix] = expand_to_columns(contributions.groups[mask], values[mask])
    frequencies = [np.isin(outcome.ranking, subset) for subset in outcome.fold_subsets]
    columns["fold_frequency"] = expand_to_columns(outcome.ranking, np.mean(frequencies, axis=0))

    ranks = expand_to_columns(outcome.ranking, np.arange(len(groups)))
    ranked = np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]
    is_selected = np.isin(groups.column_groups[ranked], outcome.subset)
    if table.design.order is not None:
        columns["psi"] = compute_column_psi(table, ranked, rng)
    kept = np.r_[ranked[is_selected], np.flatnonzero(round.data.forced)]
    covers, correlations = find_covering_columns(table, kept, ranked[~is_selected], rng)
    return columns | {"covered_by_index": covers, "correlation": correlations}


@attrs.frozen(eq=False)
class _EvidenceText:
    data: Data
    outcome: SearchOutcome
    contributions: Contributions
    columns: dict[str, Array]

    def list_reasons(self) -> dict[int, str]:
        groups, ranks = self.outcome.job.groups, np.argsort(self.outcome.ranking) + 1
        names, reasons = self._list_names(), {}
        estimates = dict(zip(self.contributions.groups, self.contributions.estimates, strict=True))
        kept, fold_count = set(self.outcome.subset), len(self.outcome.fold_subsets)
        for j in np.flatnonzero(groups.column_groups >= 0).tolist():
            group = groups.column_groups[j]
            clauses = ["in the incumbent set"] * (self.outcome.is_incumbent and group in kept)
            if (cover := self.columns["covered_by_index"][j]) >= 0:
                correlation = self.columns["correlation"][j]
                clauses.append(f"covered by {names[cover]} (correlation {correlation:.2f})")
            subject = "its group " * bool(self._get_group_name(j))
            if group in estimates and np.isfinite(estimates[group][0]):
                action = "loss if {}dropped" if group in kept else "gain if {}added"
                change = self._format_change(estimates[group])
                clauses.append(f"{action.format(subject and subject + 'is ')}: {change}")
            elif not clauses:
                clauses.append(f"{subject}ranked {ranks[group]:,} of {len(groups):,} in the search")
            if fold_count > 1 and (group in kept or self.columns["fold_frequency"][j] or cover < 0):
                count = round(self.columns["fold_frequency"][j] * fold_count)
                chooser = " by the new search" * self.outcome.is_incumbent
                clauses.append(f"chosen{chooser} in {count} of {fold_count} folds")
            reasons[j] = (reason := "; ".join(clauses))[0].upper() + reason[1:]
        return reasons

    def list_contributions(self, periods: list[Any]) -> dict[str, Any]:
        """Return the contributions by period. `column` is a row index of the result table."""
        if len(periods) < 2 or (origin := self.data.table.origin) is None:
            return {}
        pairs = zip(self.contributions.groups, self.contributions.by_period, strict=True)
        records = [
            {"column": origin.positions[self._get_first_column(group)], "contribution": values}
            for group, values in pairs
        ]
        return {"periods": periods, "by_period": records}

    def describe_dominance(self) -> str | None:
        is_known = self.contributions.is_kept & np.isfinite(self.contributions.estimates[:, 0])
        groups, losses = self.contributions.groups[is_known], self.contributions.estimates[is_known]
        if len(groups) < 2:
            return None
        first = losses[:, 0].argmax()
        rest = np.delete(losses[:, 0], first).clip(0).sum()
        if not (losses[first, 0] > rest and losses[first, 1] > 0):
            return None
        return (
            f"{self._describe_group(groups[first])} is dominant: its loss if dropped, "
            f"{self._format_change(losses[first])}, exceeds the sum of all the others'."
        )

    def list_notices(self, periods: list[Any]) -> list[str]:
        notices = [
            f"Possible drift: the contribution of {self._describe_group(decline.group)} to "
            f"{self.outcome.job.validator.metric.name} fell from {decline.before:.3g} to "
            f"{decline.after:.3g} starting at {periods[decline.period][0]}, by more than it varies "
            "between periods. Check whether its definition or its source changed."
            for decline in detect_declines(self.contributions)
        ]
        if (
            self.contributions.source == "surrogate"
            and np.isnan(self.contributions.estimates).all()
        ):
            notices.append(
                "The scorer cannot score the surrogate's predictions, so loss_if_dropped and "
                "gain_if_added are missing; set stop.evidence to 'refit'."
            )
        return notices

    def _format_change(self, estimate: Array) -> str:
        """Round to two significant digits of the interval's width."""
        text = f"{estimate[0]:z.3g}"
        if (width := estimate[2] - estimate[1]) > 0:
            value, low, high = estimate.round(1 - int(np.floor(np.log10(width))))
            text = f"{value:z.6g} ({low:z.6g} to {high:z.6g})"
        label = ", estimated" * (self.contributions.source == "surrogate")
        return f"{text} in {self.outcome.job.validator.metric.name}{label}"

    def _describe_group(self, group: int) -> str:
        column = self._get_first_column(group)
        return repr(self._get_group_name(column) or self._list_names()[column])

    def _get_first_column(self, group: int) -> int:
        return int(np.argmax(self.outcome.job.groups.column_groups == group))

    def _get_group_name(self, column: int) -> str:
        return "" if self.data.feature_groups is None else str(self.data.feature_groups[column])

    def _list_names(self) -> list[Hashable]:
        table = self.data.table
        return table.origin.names if table.origin else [f"x{j}" for j in range(table.n_columns)]
