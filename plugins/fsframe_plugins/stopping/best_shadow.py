"""The stopping rule of RAE-PFS."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fsframe import Component, Round, ShadowGenerator, Task, Verdict, component, parameter


@component
class BestShadow(Component):
    """Keep the columns that beat the best of their fixed shadows, until nothing changes.

    Parameters
    ----------
    max_rounds
        The columns that are left after this many rounds are selected.

    References
    ----------
    Meng, Nie, Jiang, Liu and Shi (2026), "Regularized autoencoder perturbation feature selection
    algorithm", Science Technology and Engineering 26(16).
    """

    max_rounds: int = parameter(20, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {
        "shadows": "rae",
        "importance": {"use": "forest", "measure": "impurity"},
    }
    requires = (ShadowGenerator,)
    tasks = tuple(Task)
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        real, shadows = round.contest(round.survivors, 0)
        is_hit = real > shadows.max()
        reasons = {
            column: f"{'Beat' if beat else 'Lost to'} the best shadow in round {round.number + 1}"
            for column, beat in zip(round.survivors.tolist(), is_hit, strict=True)
        }
        return Verdict(
            survivors=round.survivors[is_hit],
            selected=round.survivors[is_hit],
            done=bool(is_hit.all()) or round.number + 1 == self.max_rounds,
            reasons=reasons,
            metrics={"best_shadow": float(shadows.max())},
        )
