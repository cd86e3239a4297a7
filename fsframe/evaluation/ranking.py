"""The views of a comparison across its data sets: ranks, tests of ranks, and a paper's table."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from scipy import stats

from fsframe.errors import InputError, format_items
from fsframe.evaluation.headline import orient_scores
from fsframe.evaluation.latex import format_latex_table
from fsframe.evaluation.rank_tests import DECIMALS, rank_scores, run_posthoc_tests, subtract_scores
from fsframe.evaluation.selectors import BASELINE, COVARIATES
from fsframe.evaluation.storage import KEYS, filter_rows

Names = Sequence[str] | None


def describe_scores(scoring: Mapping[str, str], metric: str | None, model: str | None) -> str:
    """Name the metric, by default each data set's `scoring`, and the model if one is chosen."""
    metrics = metric or " or ".join(dict.fromkeys(scoring.values()))
    return metrics if model is None else f"{metrics} of {model}"


class RankingMixin:
    """The methods of `Comparison` that compare selectors across data sets."""

    __slots__ = ()
    table: pd.DataFrame
    failures: pd.DataFrame
    recipes: dict[str, str]
    scoring: dict[str, str]

    def by_dataset(
        self, metric: str | None = None, model: str | None = None, selectors: Names = None
    ) -> pd.DataFrame:
        """Tabulate each selector's mean score on each data set that has the metric.

        Parameters
        ----------
        metric
            Any column of `summary`; by default each data set's `scoring`.
        model
            One evaluation model; by default the mean over all.
        selectors
            The labels to include; by default all, with the baselines.

        Returns
        -------
        DataFrame
            One column a selector; NaN where it failed on a fold or has no value.
        """
        rows = self._get_rows(metric, model)
        means = rows.pivot_table("value", "dataset", "selector", sort=False)
        baselines = [n for n in (BASELINE, COVARIATES) if n in means and n not in self.recipes]
        means = means.reindex(columns=[*self.recipes, *baselines])
        for dataset, selector in self.failures[KEYS].to_numpy():
            if dataset in means.index:
                means.loc[dataset, selector] = None
        if selectors is not None:
            if unknown := [name for name in selectors if name not in means]:
                raise InputError(
                    f"selectors: this comparison has no scores of {format_items(unknown)}, "
                    f"only of {format_items(means.columns, 20)}"
                )
            means = means[[*dict.fromkeys(selectors)]]
        return means.astype(float).dropna(how="all")

    def ranks(
        self, metric: str | None = None, model: str | None = None, selectors: Names = None
    ) -> "pd.Series[float]":
        """Average the ranks over the data sets: 1 is best, and a missing score is last.

        Parameters
        ----------
        metric, model, selectors
            As in `by_dataset`. Lower is better for rmse, kept, seconds and false_discovery.

        Returns
        -------
        Series
            By selector, the best first.
        """
        return rank_scores(self._tabulate_scores(metric, model, selectors)).mean().sort_values()

    def friedman(
        self, metric: str | None = None, model: str | None = None, selectors: Names = None
    ) -> float | None:
        """Compute the p-value of Friedman's test, given at least 3 selectors and 2 data sets.

        Parameters
        ----------
        metric, model, selectors
            As in `ranks`.

        Returns
        -------
        float or None
            None if there are fewer, or if all are tied.

        References
        ----------
        Demšar (2006). Statistical comparisons of classifiers over multiple data sets. JMLR 7.
        """
        ranks = rank_scores(self._tabulate_scores(metric, model, selectors))
        if ranks.shape[0] < 2 or ranks.shape[1] < 3 or (ranks.nunique(axis=1) == 1).all():
            return None
        return float(stats.friedmanchisquare(*ranks.to_numpy().T).pvalue)

    def posthoc(
        self,
        metric: str | None = None,
        model: str | None = None,
        selectors: Names = None,
        *,
        method: str = "nemenyi",
        control: str | None = None,
    ) -> pd.DataFrame:
        """Test which selectors differ across the data sets.

        Parameters
        ----------
        metric, model, selectors
            As in `ranks`.
        method
            "nemenyi"; "holm", z-tests of the mean ranks with Holm's adjustment; or "wilcoxon",
            signed-rank tests of the scores with Holm's adjustment.
        control
            Test only this selector against each other. Holm's adjustment counts only those pairs.

        Returns
        -------
        DataFrame
            By selector and other: rank_difference, which is negative if the selector is ahead, and
            the adjusted two-sided p_value.
        """
        return run_posthoc_tests(self._tabulate_scores(metric, model, selectors), method, control)

    def win_tie_loss(
        self, metric: str | None = None, model: str | None = None, selectors: Names = None
    ) -> pd.DataFrame:
        """Count the data sets that each selector wins, ties and loses, by mean score.

        Parameters
        ----------
        metric, model, selectors
            As in `ranks`.

        Returns
        -------
        DataFrame
            wins, ties and losses, by selector and other.
        """
        scores, records = self._tabulate_scores(metric, model, selectors), []
        for pair in permutations(scores.columns, 2):
            signs = np.sign(subtract_scores(scores, *pair))
            records.append((*pair, *(np.sum(signs == sign) for sign in (1, 0, -1))))
        keys = ["selector", "other"]
        return pd.DataFrame(records, columns=[*keys, "wins", "ties", "losses"]).set_index(keys)

    def ranking_text(self) -> str:
        """Describe the mean ranks and Friedman's test, if there are several data sets."""
        if min(self.by_dataset().shape) < 2:
            return ""
        ranks = ", ".join(f"{name} {rank:.2f}" for name, rank in self.ranks().items())
        p = self.friedman()
        test = "" if p is None else f" Friedman's test that they differ: p = {p:.3g}."
        return f"Mean ranks, 1 being best: {ranks}.{test}"

    def to_latex(
        self,
        metric: str | None = None,
        model: str | None = None,
        selectors: Names = None,
        *,
        digits: int = 3,
        with_std: bool = False,
    ) -> str:
        """Format `by_dataset` as LaTeX, with each row's best in bold, and the mean ranks.

        Parameters
        ----------
        metric, model, selectors
            As in `ranks`.
        digits
            Decimal places.
        with_std
            Add the standard deviation over the folds.

        Returns
        -------
        str
            A `tabular` for the booktabs package, with all names escaped. A comment after it names
            the metric and counts the missing scores.
        """
        means = self.by_dataset(metric, model, selectors)
        folds = self._get_rows(metric, model).groupby([*KEYS, "fold"])["value"].mean()
        deviations = folds.groupby(KEYS).std().unstack() if with_std else pd.DataFrame()
        ranks = rank_scores(self._tabulate_scores(metric, model, selectors))
        subject = describe_scores(self.scoring, metric, model)
        return format_latex_table(means, deviations.reindex_like(means), ranks, digits, subject)

    def _get_rows(self, metric: str | None, model: str | None) -> pd.DataFrame:
        if metric is None:
            rows = self.table[self.table["metric"] == self.table["dataset"].map(self.scoring)]
        else:
            rows = filter_rows(self.table, "scores", metric=metric)
        return rows if model is None else filter_rows(rows, metric or "scores", model=model)

    def _tabulate_scores(
        self, metric: str | None = None, model: str | None = None, selectors: Names = None
    ) -> pd.DataFrame:
        """Return `by_dataset`, oriented so that greater is better."""
        means = self.by_dataset(metric, model, selectors)
        signs = [orient_scores(1, metric or self.scoring[dataset]) for dataset in means.index]
        return means.mul(signs, axis=0).round(DECIMALS)
