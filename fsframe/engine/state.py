"""The state of a run between two rounds."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from fsframe.contracts.evidence import Claim, Evidence
from fsframe.contracts.grouping import Grouping
from fsframe.contracts.round import Round, Verdict
from fsframe.data.arrays import Index, Mask, Scores
from fsframe.engine.details import merge_detail
from fsframe.kernels import Array

_ARRAY_MAPPINGS = ("details", "filter_details", "memory")


@attrs.frozen(eq=False, kw_only=True)
class State:
    """Arrays and JSON values only. `cover`, `scores`, `shown` and `rounds` are by column."""

    cover: Index
    survivors: Index
    selected: Index
    tentative: Index
    scores: Scores
    shown: Scores
    """The scores, or the underlying values where the scores are ranks."""
    rounds: Index
    """How many rounds each column has been a candidate in."""
    reasons: Mapping[int, str] = attrs.Factory(dict)
    details: Mapping[str, Array] = attrs.Factory(dict)
    """By column; undefined for a column that was a candidate in no round."""
    filter_details: Mapping[str, Array] = attrs.Factory(dict)
    evidence: Evidence | None = None
    """The last round's, of the columns `tested`."""
    tested: Index | None = None
    claim: Claim | None = None
    limits: str | None = None
    sets: Index | None = None
    """Each column's set, counted from 1, or 0."""
    set_probabilities: Scores | None = None
    memory: Mapping[str, Array] = attrs.Factory(dict)
    history: tuple[Mapping[str, Any], ...] = ()
    progress: float | None = None
    done: bool

    @classmethod
    def from_grouping(cls, grouping: Grouping, forced: Mask) -> "State":
        cover = grouping.cover
        survivors = np.flatnonzero((cover == np.arange(len(cover))) & ~forced)
        return cls(
            cover=cover,
            survivors=survivors,
            selected=survivors[:0],
            tentative=survivors[:0],
            scores=np.zeros(len(cover)),
            shown=np.zeros(len(cover)),
            rounds=np.zeros(len(cover), np.intp),
            reasons=grouping.reasons,
            filter_details=grouping.details,
            done=not len(survivors),
        )

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "State":
        def extract_group(prefix: str) -> dict[str, Any]:
            return {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}

        fields = {key: saved[key] for key in saved if " " not in key}
        fields["reasons"] = {int(column): text for column, text in saved["reasons"].items()}
        fields["history"] = tuple(saved["history"])
        fields["claim"] = saved["claim"] and Claim(**saved["claim"])
        fields["evidence"] = Evidence(**arrays) if (arrays := extract_group("evidence ")) else None
        fields |= {name: extract_group(f"{name} ") for name in _ARRAY_MAPPINGS}
        return cls(**fields)

    def to_saved(self) -> dict[str, Any]:
        """Return one flat mapping, for `Stash.save`."""
        saved = attrs.asdict(self, recurse=False)
        saved["claim"] = self.claim and self.claim.to_dict()
        saved["evidence"] = attrs.asdict(self.evidence, recurse=False) if self.evidence else {}
        for prefix in ("evidence", *_ARRAY_MAPPINGS):
            saved |= {f"{prefix} {name}": value for name, value in saved.pop(prefix).items()}
        return saved

    def apply_verdict(self, round: Round, verdict: Verdict) -> "State":
        candidates = self.survivors
        survivors = (
            candidates if verdict.survivors is None else np.asarray(verdict.survivors, np.intp)
        )
        scores = round.measured if verdict.scores is None else verdict.scores
        shown = scores
        if round.shown is not None and np.all(scores == round.measured):
            shown = round.shown
        details = dict(self.details)
        for name, values in verdict.details.items():
            details[name] = merge_detail(
                name, details.get(name), values, candidates, len(self.cover)
            )
        counts = {
            "round": round.number,
            "columns": len(candidates),
            "selected": len(verdict.selected),
        }
        cover, sets = self.cover.copy(), np.zeros(len(self.cover), np.intp)
        for number, credible_set in enumerate(verdict.sets or (), 1):
            sets[credible_set.columns] = number
            cover[np.setdiff1d(credible_set.columns, verdict.selected)] = credible_set.columns[0]
        probabilities = np.array([np.nan, *(s.probability for s in verdict.sets or ())])
        return State(
            cover=np.where(cover >= 0, cover[cover], -1),
            sets=None if verdict.sets is None else sets,
            set_probabilities=None if verdict.sets is None else probabilities[sets],
            limits=verdict.limits,
            survivors=survivors,
            selected=np.asarray(verdict.selected, np.intp),
            tentative=np.asarray(verdict.tentative, np.intp),
            scores=self.scores if scores is None else _replace_at(self.scores, candidates, scores),
            shown=self.shown if shown is None else _replace_at(self.shown, candidates, shown),
            rounds=_replace_at(self.rounds, candidates, round.number + 1),
            reasons={**self.reasons, **verdict.reasons},
            details=details,
            filter_details=self.filter_details,
            evidence=verdict.evidence,
            tested=candidates if verdict.evidence else None,
            claim=verdict.claim,
            memory={name: np.asarray(value) for name, value in verdict.memory.items()},
            history=(*self.history, {**counts, **verdict.metrics}),
            progress=verdict.progress,
            done=bool(verdict.done) or not len(survivors),
        )


def _replace_at(array: Array, indices: Index, values: object) -> Array:
    copy = array.copy()
    copy[indices] = values
    return copy
