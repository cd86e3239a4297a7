"""FDR control by the Benjamini-Hochberg procedure on a backend's p-values."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fsframe import (
    Component,
    Data,
    PValueBackend,
    Result,
    Round,
    Scores,
    Task,
    Verdict,
    component,
    parameter,
)
from fsframe.stats import compute_q_values, compute_simes_p
from fsframe_plugins.stopping.claims import create_fdr_claim, describe_null_hypothesis


@component
class BenjaminiHochberg(Component):
    """Select the columns whose q-value is at most `fdr`. Simes's rule combines a feature group's.

    Parameters
    ----------
    fdr
        The expected fraction of false discoveries among the selected columns.
    margin
        Multiplies the q-values.

    References
    ----------
    Benjamini and Hochberg (1995), "Controlling the false discovery rate", Journal of the Royal
    Statistical Society B 57(1).
    """

    fdr: float = parameter(0.1, least=0.001, most=0.5)
    margin: float = parameter(1.0, least=1, most=1000)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "screen"}
    requires = (PValueBackend,)
    tasks = tuple(Task)
    takes_weights = adjusts = takes_hypothesis = takes_groups = True

    def streams(self, data: Data) -> bool:
        return True  # it reads no rows

    def decide(self, round: Round) -> Verdict:
        columns, groups = round.survivors, round.data.units(round.survivors)
        evidence = round.evidence()
        assert evidence is not None
        column_p = np.asarray(evidence.p_values)
        group_p = compute_simes_p(column_p, groups)
        q_values = np.minimum(compute_q_values(group_p) * self.margin, 1)[groups]
        is_selected = q_values <= self.fdr
        is_weak_member = is_selected & ~(column_p <= group_p[groups])
        reasons = dict.fromkeys(columns[is_weak_member].tolist(), "Kept with its group")
        rejections = self._explain_q(q_values[~is_selected], round.data.hypothesis.min_effect)
        reasons |= zip(columns[~is_selected].tolist(), rejections, strict=True)
        if evidence.sole_classes is not None:
            for j in columns[~is_selected & (evidence.sole_classes >= 0)].tolist():
                reasons[j] += "; observed in one class only"
        discoveries = "columns" if round.data.feature_groups is None else "groups and lone columns"
        return Verdict(
            selected=columns[is_selected],
            done=True,
            reasons=reasons,
            details={"q_value": q_values},
            evidence=evidence.with_arrays({"p_values": group_p[groups]}),
            claim=create_fdr_claim(self.fdr, describe_null_hypothesis(round.data), discoveries),
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        groups = "The p-values of a feature group were combined by Simes's rule. "
        margin = f", multiplied by {self.margin:g}," if self.margin > 1 else ""
        return (
            f"{groups * (data.feature_groups is not None)}P-values were adjusted for multiple "
            f"testing (Benjamini and Hochberg 1995){margin} and cut at a nominal false-discovery "
            f"rate of {100 * self.fdr:g}%."
        )

    def _explain_q(self, q_values: Scores, min_effect: float) -> list[str]:
        """Return each rejection's reason. Rounding q lets a wide table share the strings."""
        rounded, inverse = np.unique(q_values.round(3), return_inverse=True)
        prefix = (
            f"Not shown to exceed min_effect={min_effect:g}" if min_effect else "Not significant"
        )
        reasons = [
            "Not tested: too little variation or too few observations"
            if np.isnan(q)
            else f"{prefix}: q_value={q:g} exceeds fdr={self.fdr:g}"
            if q > self.fdr
            else f"{prefix}: q_value is just above fdr={self.fdr:g}"
            for q in rounded
        ]
        return [reasons[i] for i in inverse.tolist()]
