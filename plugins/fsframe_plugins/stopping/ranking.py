"""Rules that rank once and keep the top."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fsframe import Component, Data, Result, Round, Task, Verdict, component, parameter


@component
class TopK(Component):
    """Keep the `k` most important columns, whether or not they matter.

    Parameters
    ----------
    k
        How many to keep, beside the forced ones.
    """

    k: int = parameter(10, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "forest"}
    tasks = tuple(Task)
    takes_weights = adjusts = True
    sees_target = False

    def methods_sentence(self, data: Data, result: Result) -> str:
        return f"The {self.k} best columns were kept, without any test."

    def decide(self, round: Round) -> Verdict:
        best, top_k = round.ranking(n_wanted=self.k), f"the {self.k} most important"
        return Verdict.final(round, best, f"Among {top_k}", f"Not among {top_k}")


@component
class TopShare(Component):
    """Keep the top fraction of the columns, and any that tie with them.

    Parameters
    ----------
    share
        The fraction to keep; 1 keeps all.
    """

    share: float = parameter(0.5, above=0, most=1)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "forest"}
    tasks = tuple(Task)
    takes_weights = adjusts = True
    sees_target = False

    def decide(self, round: Round) -> Verdict:
        scores = round.scores()
        kept = round.survivors[scores >= np.quantile(scores, 1 - self.share)]
        reason = "No filter removed it" if self.share == 1 else f"Among the best {self.share:.0%}"
        return Verdict.final(round, kept, reason, f"Not among the best {self.share:.0%}")
