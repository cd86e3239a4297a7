"""The backward elimination of WRFFS (Xu and Li)."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

from fsframe import Component, Data, Round, Verdict, component, parameter
from fsframe.validation import CurveFacts, build_fold_facts, check_table_size, limit_split_rows
from fsframe_plugins.stopping.forest_validator import check_estimator, make_validator

_SINGLE_STEP_SIZE = 100  # the method drops one column a step, which is too slow above this size


@component
class BackwardAccuracy(Component):
    """Drop the least important column again and again, and return the best-scoring subset.

    Parameters
    ----------
    estimator, n_trees
        The model that scores a subset; by default our own forest with this many trees.
    scoring
        A metric name or a scikit-learn scorer. By default accuracy, balanced accuracy if a class
        is rare, or squared error.
    n_folds
        The folds, unless the selector has a `cv`.
    step
        The columns dropped at a time: a count, or a fraction of those left. "auto" drops a fifth
        while more than 100 are left, and then one.
    max_rows, max_cells
        A taller table is sampled, and one that is still larger is refused.

    References
    ----------
    Xu Shaocheng and Li Dongxi's feature selection by weighted random forests (WRFFS), Taiyuan
    University of Technology.
    """

    estimator: Any = None
    n_trees: int = parameter(100, least=1)
    scoring: Any = None
    n_folds: int = parameter(10, least=2)
    step: int | float | Literal["auto"] = parameter("auto", above=0)
    max_rows: int = parameter(5000, least=10)
    max_cells: int = parameter(50_000_000, least=1)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "weighted_noise"}
    takes_weights = True

    def check(self, data: Data) -> None:
        check_estimator(self.estimator, self.scoring, data)

    def decide(self, round: Round) -> Verdict:
        columns, context = round.survivors, round.context
        seed = int(round.memory.get("seed", context.seed("rows")))  # one sample for all rounds
        sampling = attrs.evolve(context, entropy=seed, path=())
        rows, data = limit_split_rows(self.max_rows, round.data, sampling, "The search")
        check_table_size(len(rows), len(columns), self.max_cells, "stop: BackwardAccuracy")
        splits = data.splits(context.seed("folds"), self.n_folds)
        context.record(folds=build_fold_facts(data, splits))
        data = data.with_forced(columns)
        validator = make_validator(self.estimator, self.scoring, data, context, self.n_trees)
        fold_scores = validator.score_folds(splits, context)
        sizes = np.append(round.memory.get("sizes", []), len(columns)).astype(int)
        curve = np.append(round.memory.get("curve", []), np.nanmean(fold_scores).round(12))
        best = columns if curve[-1] == curve.max() else round.memory["best"]  # the smaller on a tie

        ranking = round.ranking(rows=rows[splits[np.nanargmax(fold_scores)][0]])
        survivors = np.sort(ranking[: max(1, len(columns) - self._count_dropped(len(columns)))])
        dropped = np.setdiff1d(columns, survivors).tolist()
        reasons = dict.fromkeys(dropped, f"Least important of {len(columns)}")
        if done := len(columns) == 1:
            reasons = dict.fromkeys(best.tolist(), f"In the best-scoring subset, of {len(best)}")
            context.record(curve=CurveFacts(size=sizes.tolist(), score=curve.tolist()))
        return Verdict(
            survivors=survivors,
            selected=best,
            done=done,
            reasons=reasons,
            memory={"sizes": sizes, "curve": curve, "best": best, "seed": np.array(seed)},
            metrics={"score": curve[-1]},
            progress=1 - np.sqrt(len(survivors) / sizes[0]),
        )

    def _count_dropped(self, n_columns: int) -> int:
        if self.step == "auto":
            return max(1, min(n_columns // 5, n_columns - _SINGLE_STEP_SIZE))
        is_count = isinstance(self.step, Integral)
        return int(self.step) if is_count else max(1, int(self.step * n_columns))
