"""Select the smallest subset that the user's model needs, by surrogate-guided RFE."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    Index,
    Learner,
    Model,
    RecipeError,
    Result,
    Round,
    Task,
    Verdict,
    component,
    make_model,
    parameter,
)
from fsframe.kernels import Array
from fsframe.validation import (
    CrossValidator,
    CurvePoint,
    Jackknife,
    Metric,
    Split,
    build_fold_facts,
    sample_rows,
)
from fsframe_plugins.numerics.bins import SharedBins
from fsframe_plugins.numerics.class_limit import check_class_limit
from fsframe_plugins.stopping.prune.folds import SMALL_TABLE_ROWS, make_splits
from fsframe_plugins.stopping.prune.groups import FeatureGroups
from fsframe_plugins.stopping.prune.incumbent import Incumbent, convert_to_names, describe_incumbent
from fsframe_plugins.stopping.prune.nested_search import NestedSearch, SearchJob, SearchOutcome
from fsframe_plugins.stopping.prune.size_rule import SizeChoice, SizeRule
from fsframe_plugins.stopping.prune.surrogate_config import SurrogateConfig, get_min_columns
from fsframe_plugins.stopping.prune.verdict import UNREAD_REASON, build_verdict
from fsframe_plugins.stopping.validation_text import describe_model

# The metrics that rank subsets much as the surrogates' log loss or squared error does.
_SURROGATE_METRICS = (
    *("auc", "roc_auc", "accuracy", "neg_log_loss", "neg_brier", "neg_brier_score", "concordance"),
    *("r2", "neg_mean_squared_error", "neg_root_mean_squared_error"),
)
# The rule and the `Learner` of a running fit. The learner's `data` is None, or the key would leak.
_learner_cache = WeakKeyDictionary[Data, tuple["Prune", Any]]()


@component
class Prune(Component):
    """Keep the fewest columns that your own model needs.

    With neither `k` nor `max_loss`, the smallest set that scores about as well as the best size.
    The search is redone within each fold, and scored on the fold's test rows.

    Parameters
    ----------
    estimator
        A scikit-learn model or pipeline, an alias, or the name of a class.
    scoring
        A metric name or a scikit-learn scorer. By default "roc_auc" for two classes, "neg_brier"
        for more or if the AUC is undefined, "neg_mean_squared_error" for a numeric or ordinal
        target, "concordance" for survival, "ndcg" for a ranker, and for several targets "r2", or
        "f1_micro" with a classifier.
    k
        Keep this many; a feature group counts as one. With `costs`, the maximum total cost.
    max_loss
        How far the score may fall below that of all columns, in its own units.
    costs
        Of columns or feature groups, by name; the others cost 1. Cost then replaces count.
    refine
        Whether to improve each set by forward selection and swaps, which takes several times as
        long. "auto" does with `k` or `costs`.
    n_folds
        The folds, unless the selector has a `cv`. "auto" is 5 on fewer than 1,000 rows, otherwise
        3, of which only as many are used as it takes to test 600 rows or subjects.
    max_rows
        The search samples taller tables. The scores that are reported use all rows.
    time_limit
        Seconds, after which the best set validated so far is returned. No fit is interrupted, and
        all columns and one subset are always scored.
    incumbent
        The deployed set: its names, a `Result`, or the path of a saved one. It is replaced only
        for a measurable gain, or if it exceeds `k` or `max_loss`.
    surrogate
        A `SurrogateModel` to search with, or its name, instead of the built-in ones.
    evidence
        The source of `loss_if_dropped` and `gain_if_added`. "surrogate" estimates them. "refit"
        fits your model without each kept feature and with each leading other, in every fold.
    """

    estimator: Any = "lightgbm"
    scoring: Any = None
    k: int | float | None = parameter(None, above=0)
    max_loss: float | None = parameter(None, least=0)
    costs: Mapping[Any, float] | None = None
    refine: bool | Literal["auto"] = "auto"
    n_folds: int | Literal["auto"] = parameter("auto", least=2)
    max_rows: int = parameter(20_000, least=10)
    time_limit: float | None = parameter(None, above=0)
    incumbent: Sequence[Any] | None = attrs.field(default=None, converter=convert_to_names)
    surrogate: Any = None
    evidence: Literal["surrogate", "refit"] = "surrogate"

    tasks = tuple(Task)
    takes_weights = adjusts = takes_groups = True

    def check(self, data: Data) -> None:
        if self.k is not None and self.max_loss is not None:
            raise RecipeError("give either k or max_loss, not both")
        if self.k is not None and not self.costs and self.k % 1:
            raise RecipeError(f"k: without costs it must be a whole number, got {self.k}")
        if self.estimator is None:
            raise RecipeError("estimator: expected a model, got None")
        boosters = ("lightgbm", "xgboost", "catboost")
        if isinstance(self.estimator, str) and self.estimator in boosters:
            check_class_limit(data, "A boosted model")
        _learner_cache.pop(data, None)  # `estimator` may have been mutated since an earlier fit
        self._make_validator(data, [], Context()).learner.check()
        self._make_surrogate_model(data)
        costs = FeatureGroups.from_data(data, np.flatnonzero(~data.forced), self.costs).costs
        if self.k and len(costs) and self.k < costs.min() and not data.forced.any():
            raise RecipeError(f"k: every column costs more than {self.k}")

    def decide(self, round: Round) -> Verdict:
        data, context = round.data, round.context
        deadline = time.monotonic() + (self.time_limit or np.inf)
        splits = self._make_splits(data, context)
        validator = self._make_validator(data, splits, context)
        if not len(candidates := _filter_read_columns(validator.learner, round.survivors)):
            return Verdict.final(round, candidates, "", UNREAD_REASON)
        context.record(folds=build_fold_facts(data, splits))
        groups = FeatureGroups.from_data(data, candidates, self.costs)
        names = self.incumbent
        incumbent = None if names is None else Incumbent.from_names(names, data, groups)

        search = NestedSearch(self._make_job(validator, groups, splits, context), context, deadline)
        outcome = self._run_search(search)
        if incumbent is not None:
            outcome = self._compare_incumbent(incumbent, search, outcome)
        if search.timed_out:
            context.record(timed_out=True)
            context.notice(
                f"The search stopped early to meet time_limit={self.time_limit:g} seconds. The "
                "selection is the best set that was validated until then."
            )
        verdict = build_verdict(round, outcome, self.max_loss, self.evidence)
        if facts := context.facts.get("incumbent"):
            context.record(summary=f"{context.facts['summary']} {describe_incumbent(facts)}")
        return verdict

    def methods_sentence(self, data: Data, result: Result) -> str:
        if not (facts := result.facts.get("held_out")):
            return "The model read none of the candidates."
        aim = f"the {'cheapest' if self.costs else 'smallest'} set whose score was within "
        if self.k is not None:
            aim = f"the best set {'for a cost' if self.costs else 'with a size'} of {self.k:g}"
        elif self.max_loss is None:
            multiple = "one" if data.table.design.order is None else "half a"
            aim += (
                f"about {multiple} paired standard error of the best on an isotonic curve of sizes"
            )
            if max_size := result.facts.get("max_size"):
                aim += f" up to {max_size}"
        else:
            aim += f"{self.max_loss:g} of that of all columns, with half a standard error to spare"
        text = (
            f"Columns were pruned for {describe_model(self.estimator)}, in search of {aim}. Sets "
            f"were scored by {facts['scoring']}, with the search redone on each fold's training "
            "rows."
        )
        if result.facts.get("timed_out"):
            text += f" The search was stopped by a time limit of {self.time_limit:g} seconds."
        if incumbent := result.facts.get("incumbent"):
            text += f" {describe_incumbent(incumbent)}"
        return text

    def build_validator(self, data: Data, context: Context) -> CrossValidator:
        """Return the model and the metric that `decide` uses with the same data and context."""
        return self._make_validator(data, self._make_splits(data, context), context)

    @property
    def _refines(self) -> bool:
        return bool(self.k or self.costs) if self.refine == "auto" else self.refine

    def _run_search(self, search: NestedSearch) -> SearchOutcome:
        """Score budgets until the size is settled or the time is up, then search on all rows."""
        budgets = _list_budgets(search)
        points, fold_subsets = dict[float, CurvePoint](), dict[float, list[Index]]()

        def score_budget(budget: float, refine: bool) -> None:
            refine = refine and search.check_time()
            fold_subsets[budget] = search.find_fold_subsets(budget, refine)
            points[budget] = search.score_subsets(f"{budget} {refine}", fold_subsets[budget])

        score_budget(budgets[-1], False)
        if self.k is None:
            eligible = budgets if self.max_loss is not None else _limit_budgets(budgets, search)
            is_ordered = search.job.validator.learner.data.table.design.order is not None
            rule = SizeRule(eligible, self.max_loss, is_ordered)
            while (budget := rule.propose_budget(points)) is not None and (
                len(points) == 1 or search.check_time()
            ):
                score_budget(budget, self._refines)
            choice = rule.choose_budget(points)
        else:
            choice = SizeChoice(min(self.k, budgets[-1]), None)
            score_budget(choice.budget, self._refines)
            for target in (choice.budget / 2, 2 * choice.budget):  # for the plot of the curve
                budget = float(budgets[budgets[:-1].searchsorted(target)])
                if budget not in points and search.check_time():
                    score_budget(budget, False)
        subsets = fold_subsets[choice.budget]
        ranking, subset = search.find_final_subset(choice.budget, self._refines, subsets)
        return SearchOutcome(
            search.job, points, choice.budget, subset, subsets, ranking, choice.threshold
        )

    def _compare_incumbent(
        self, incumbent: Incumbent, search: NestedSearch, outcome: SearchOutcome
    ) -> SearchOutcome:
        groups, subset, points = search.job.groups, incumbent.subset, outcome.points
        point, violation = (
            search.score_subsets("incumbent", [subset] * len(outcome.fold_subsets)),
            None,
        )
        if self.k is not None and not groups.is_within_budget(self.k, subset):
            violation = f"k={self.k:g}"
        loss = points[max(points)].estimate.score - point.estimate.score
        if self.max_loss is not None and loss > self.max_loss:
            violation = f"max_loss={self.max_loss:g}"
        if not incumbent.decide_retention(point, points[outcome.budget], violation, search.context):
            return outcome
        budget = min(groups.sum_costs(subset), max(points))
        points = {**points, budget: point, max(points): points[max(points)]}
        return attrs.evolve(outcome, points=points, budget=budget, subset=subset, is_incumbent=True)

    def _make_surrogate_model(self, data: Data) -> Any:
        model = self.surrogate
        if isinstance(model, str | Model):
            return make_model(model, Data(data.table, data.y, 0), None)
        is_model = hasattr(model, "fit") and hasattr(model, "predict")
        if model is not None and (
            isinstance(model, type) or not is_model or hasattr(model, "predict_proba")
        ):
            raise RecipeError(
                f"surrogate: expected a regressor with fit and predict, got {model!r}"
            )
        return model

    def _make_splits(self, data: Data, context: Context) -> list[Split]:
        n_folds = None if self.n_folds == "auto" else self.n_folds
        return make_splits(data, n_folds, context.seed("folds"))

    def _make_validator(self, data: Data, splits: list[Split], context: Context) -> CrossValidator:
        make_learner = partial(self._make_learner, data)
        if splits and not isinstance(data.table.design.cv, int | None):
            data = data.under(attrs.evolve(data.table.design, cv=splits))  # for the inner folds
        scoring = self.scoring or Metric.choose_scoring(self.estimator, data, splits)
        return CrossValidator.from_data(self.estimator, scoring, data, context, make_learner)

    def _make_learner(self, cache_key: Data, estimator: Any, data: Data) -> Any:
        """Run the trial fits of `Learner.of` once for `check`, `decide` and `build_validator`."""
        rule, cached = _learner_cache.get(cache_key, (None, None))
        if rule is self and cached is not None:
            return attrs.evolve(cached, data=data)
        learner: Any = Learner.of(estimator, data, keep_sparse=True)
        _learner_cache[cache_key] = self, attrs.evolve(learner, data=None)
        return learner

    def _make_job(
        self,
        validator: CrossValidator,
        groups: FeatureGroups,
        splits: list[Split],
        context: Context,
    ) -> SearchJob:
        data = validator.learner.data

        def sample(rows: Index, caller: str | None) -> Index:
            return rows[sample_rows(self.max_rows, data.take_rows(rows), context, caller)]

        search_rows = [sample(train, "The search") for train, _ in splits]
        if len(splits) > 1 or (self._refines and data.table.design.cv is None):
            search_rows.append(sample(np.arange(len(data.y)), "The search"))
        test_rows = [sample(test, None) for _, test in splits]

        config = SurrogateConfig.from_learner(validator.learner)
        if self._refines and validator.metric.scoring not in _SURROGATE_METRICS:
            config = attrs.evolve(config, use_model=True)
        if (model := self._make_surrogate_model(data)) is not None:
            config = SurrogateConfig(0, use_linear=False, use_model=False, custom_model=model)
        config = attrs.evolve(config, is_thorough=self._refines)
        bins = SharedBins.from_rows(data, search_rows + test_rows) if config.n_leaves else None
        jackknife = Jackknife.from_data(data, splits, context.seed("blocks"), coarse=True)
        if data.table.design.order is None and data.table.design.cv is None:
            jackknife = jackknife.credit_untested_rows()
        seed = context.seed("search")
        return SearchJob(validator, groups, config, jackknife, search_rows, test_rows, bins, seed)


def _list_budgets(search: NestedSearch) -> Array:
    """List the budgets that the model can be fitted with; the last covers all groups."""
    learner = search.job.validator.learner
    budgets = search.job.groups.list_budgets(search.compute_rankings()[-1][0])
    if forced_count := int(learner.data.forced.sum()):
        budgets = np.union1d(budgets, [0])
    min_budget = min(get_min_columns(learner) - forced_count, budgets[-1])
    return np.asarray(budgets[budgets >= min_budget])


def _limit_budgets(budgets: Array, search: NestedSearch) -> Array:
    """Allow n / log n groups if a small table has more groups than its n rows."""
    groups, n_rows = search.job.groups, len(search.job.validator.learner.data.y)
    if n_rows >= min(len(groups), SMALL_TABLE_ROWS):
        return budgets
    search.context.record(max_size=(max_size := int(n_rows / np.log(n_rows))))
    max_cost = groups.sum_costs(search.compute_rankings()[-1][0][:max_size])
    return budgets[budgets <= max(max_cost, budgets[0])]


def _filter_read_columns(learner: Learner, columns: Index) -> Index:
    """Keep the columns that the model reads, with the rest of their groups."""
    groups = learner.data.units(columns)
    return columns[np.isin(groups, groups[learner.read[columns]])]
