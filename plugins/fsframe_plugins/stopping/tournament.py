"""The default rule, which chooses an FDR procedure by what the backend provides."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fsframe import Component, Data, RecipeError, Result, Round, Task, Verdict, component, parameter
from fsframe_plugins.stopping.benjamini_hochberg import BenjaminiHochberg
from fsframe_plugins.stopping.target_decoy import DEFAULT_MARGIN, TargetDecoy


@component
class Tournament(Component):
    """Control the FDR: by `benjamini_hochberg` if the backend has p-values, else `target_decoy`.

    Parameters
    ----------
    fdr
        The expected fraction of false discoveries among the selected columns.
    margin
        Multiplies the estimated FDR. By default 1 for p-values, and 1.3 for shadows.
    copies
        Shadows for each column, if shadows are drawn. By default margin / fdr.

    References
    ----------
    Benjamini and Hochberg (1995), "Controlling the false discovery rate", Journal of the Royal
    Statistical Society B 57(1).
    """

    fdr: float = parameter(0.1, least=0.001, most=0.5)
    margin: float | None = parameter(None, least=1, most=1000)
    copies: int | None = parameter(None, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"shadows": "permute_rows", "importance": "screen"}
    tasks = tuple(Task)
    takes_weights = adjusts = takes_hypothesis = takes_groups = True

    def streams(self, data: Data) -> bool:
        return True  # it reads no rows

    def choose_rule(self, data: Data, has_p_values: bool) -> BenjaminiHochberg | TargetDecoy:
        if has_p_values:
            return BenjaminiHochberg(fdr=self.fdr, margin=self.margin or 1)
        if data.feature_groups is not None:
            raise RecipeError("importance: feature_groups needs p-values, such as 'screen' gives")
        return TargetDecoy(fdr=self.fdr, margin=self.margin or DEFAULT_MARGIN, copies=self.copies)

    def decide(self, round: Round) -> Verdict:
        return self.choose_rule(round.data, round.has_p_values).decide(round)

    def methods_sentence(self, data: Data, result: Result) -> str:
        return self.choose_rule(data, "p_value" in result.columns).methods_sentence(data, result)
