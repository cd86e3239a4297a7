"""The outcome of a comparison: one tidy table, and views of it."""

from collections.abc import Collection, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from fsframe.errors import InputError, format_items
from fsframe.evaluation import headline, inference
from fsframe.evaluation.headline import format_interval
from fsframe.evaluation.ranking import RankingMixin
from fsframe.evaluation.storage import KEYS, as_table, read_fields, write_document
from fsframe.inputs.files.spreadsheet import format_safe_csv

_DEFAULT_SCORING = ["accuracy", "r2", "concordance", "power"]


@attrs.frozen(eq=False, repr=False)
class Comparison(RankingMixin):
    """Scores for each data set, selector, fold and model.

    Attributes
    ----------
    table
        dataset, selector, fold, model, metric, value. The selection's metrics have no model.
    chosen
        dataset, selector, feature, share, rank: how often each column was kept, if ever, and its
        mean rank over the folds.
    failures
        dataset, selector, fold, error.
    recipes
        Each selector as TOML, or as it prints.
    seed
        The `random_state` that repeats it.
    notices
        What the user should know before relying on it.
    scoring
        For each data set, the metric that ranks the selectors.
    positive
        For each data set of two classes, the positive one.
    spreads
        The variances behind `intervals` and `differences`. They disclose no single row.
    curves
        dataset, selector, model, curve ("roc" or "calibration"), x, y, and the rows behind the
        point: at least five, and of five subjects if there are subjects.
    studies
        For each data set, its rows, groups, design and folds.
    predictions
        dataset, selector, model, repeat, fold, row (its position in X), and what was observed and
        predicted when the row was held out. No JSON or report holds them; None once loaded.
    """

    table: pd.DataFrame
    chosen: pd.DataFrame
    failures: pd.DataFrame
    recipes: dict[str, str]
    seed: int
    notices: list[str] = attrs.Factory(list)
    scoring: dict[str, str] = attrs.field()
    positive: dict[str, str] = attrs.Factory(dict)
    spreads: pd.DataFrame = attrs.Factory(lambda: as_table("spreads", []))
    predictions: pd.DataFrame | None = None
    curves: pd.DataFrame = attrs.Factory(lambda: as_table("curves", []))
    studies: dict[str, dict[str, Any]] = attrs.Factory(dict)

    @scoring.default
    def _infer_scoring(self) -> dict[str, str]:
        rows = self.table[self.table["metric"].isin(_DEFAULT_SCORING)]
        return dict(zip(rows["dataset"], rows["metric"], strict=True))

    @classmethod
    def join(cls, parts: Iterable["Comparison"]) -> "Comparison":
        """Combine the comparisons of several data sets.

        Parameters
        ----------
        parts
            Comparisons whose data sets have different names.

        Returns
        -------
        Comparison
            With all their rows.
        """
        parts = list(parts)
        fields: dict[str, Any] = {"seed": parts[0].seed}
        for name in ("table", "chosen", "failures", "spreads", "predictions", "curves"):
            frames = [frame for part in parts if (frame := getattr(part, name)) is not None]
            fields[name] = pd.concat(frames, ignore_index=True) if frames else None
        for name in ("recipes", "scoring", "positive", "studies"):
            fields[name] = {key: value for p in parts for key, value in getattr(p, name).items()}
        notices = list(dict.fromkeys(text for part in parts for text in part.notices))
        return cls(**fields, notices=notices)

    def by_fold(self) -> pd.DataFrame:
        """Tabulate the scores by fold and metric, averaged over the models."""
        folds, keys = self.table.dropna(subset="fold"), [*KEYS, "fold"]
        return folds.pivot_table("value", keys, "metric", sort=False).rename_axis(columns=None)

    def summary(self, by_model: bool = False) -> pd.DataFrame:
        """Average the scores over the folds.

        Parameters
        ----------
        by_model
            Keep the evaluation models apart, instead of averaging over them.

        Returns
        -------
        DataFrame
            One column a metric.
        """
        rows = self.table.dropna(subset="model") if by_model else self.table
        keys = [*KEYS, "model"] if by_model else KEYS
        return rows.pivot_table("value", keys, "metric", sort=False).rename_axis(columns=None)

    def intervals(self, by_model: bool = False) -> pd.DataFrame:
        """Compute each mean's 95% confidence interval, within the metric's range.

        It is for the score that selecting and fitting on as many rows as a fold trains on has, on
        average, on new rows or subjects of the same kind.

        Parameters
        ----------
        by_model
            Keep the evaluation models apart, instead of averaging over them.

        Returns
        -------
        DataFrame
            mean, low and high, by data set, selector and metric.
        """
        return inference.compute_intervals(self.table, self.spreads, by_model)

    def differences(self, metric: str | None = None) -> pd.DataFrame:
        """Test the paired difference of every two selectors, except any that failed on a fold.

        Parameters
        ----------
        metric
            By default each data set's `scoring`.

        Returns
        -------
        DataFrame
            metric, difference, low, high and p_value, by data set, selector and other. The 95%
            intervals and the p-values are Bonferroni-adjusted for the rows of this table.
        """
        if metric is not None and metric not in (names := self.table["metric"].unique()):
            raise InputError(
                f"This comparison has no metric {metric!r}, only {format_items(names, 20)}"
            )
        metrics = self.scoring if metric is None else dict.fromkeys(self.table["dataset"], metric)
        return inference.compute_differences(self.table, self.spreads, self.failures, metrics)

    def winners(self) -> dict[str, str | None]:
        """Return each data set's selector that is significantly better than all others, or None."""
        winners: dict[str, str | None] = {}
        for dataset, scores, pairs in self._iter_datasets():
            leader, ties = headline.find_leader(scores, pairs) if len(scores) > 1 else (None, [])
            winners[dataset] = None if ties else leader
        return winners

    def headlines(self) -> list[str]:
        """Describe each data set's best selector, and whether its lead is significant."""
        intervals: Any = self.intervals().sort_index()
        return [
            headline.write_headline(name, scores, intervals.loc[name], pairs, self.scoring[name])
            if len(scores)
            else f"On {name}, no selector has a score to rank by."
            for name, scores, pairs in self._iter_datasets()
        ]

    def readable(self, with_intervals: bool | Collection[str] = False) -> pd.DataFrame:
        """Format the summary as text.

        Parameters
        ----------
        with_intervals
            Add a 95% interval to every score, or to these metrics.

        Returns
        -------
        DataFrame
            One row for each data set and selector.
        """
        text = self.summary().map(headline.format_number)
        if with_intervals:
            all_scores = set(text) - set(inference.COST_METRICS)
            metrics = all_scores if with_intervals is True else with_intervals
            intervals: Any = self.intervals()
            simulated = inference.is_simulated(self.table)
            for (*key, metric), row in intervals.iterrows():
                if metric in metrics:
                    half_width = max(row["high"] - row["mean"], row["mean"] - row["low"])
                    symmetric = f"{row['mean']:.3f} ± {half_width:.3f}"
                    text.loc[tuple(key), metric] = symmetric if simulated else format_interval(row)
        return text.reset_index()

    def to_json(self) -> str:
        """Serialize all but the predictions, with the summary, intervals, differences and ranks."""
        views = {
            "summary": self.summary().reset_index(),
            "intervals": self.intervals().reset_index(),
            "differences": self.differences().reset_index(),
            "headlines": self.headlines(),
            "winners": self.winners(),
            "ranks": self.ranks().dropna().to_dict(),
            "friedman_p": self.friedman(),
        }
        fields = attrs.asdict(self, recurse=False)
        del fields["predictions"]
        return write_document(views | fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Comparison":
        """Read a comparison from JSON.

        Parameters
        ----------
        text
            As `to_json` gives it, in this release or an earlier one.

        Returns
        -------
        Comparison
            Without predictions.
        """
        return cls(**read_fields(text))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Comparison":
        """Read a comparison from a file.

        Parameters
        ----------
        path
            A file of `to_json`, or of `fsframe compare --format json`.

        Returns
        -------
        Comparison
            Without predictions.
        """
        return cls.from_json(Path(path).read_bytes())

    def to_csv(self) -> str:
        """Serialize the tidy table, escaped so that it is safe to open in a spreadsheet."""
        return format_safe_csv(self.table)

    def __repr__(self) -> str:
        failed = f"\n{len(self.failures)} run(s) failed; see `failures`"
        return self.summary().round(3).to_string() + failed * (not self.failures.empty)

    def _repr_html_(self) -> str:
        return self.summary().round(3).to_html(na_rep="")

    def _iter_datasets(self) -> Iterator[tuple[str, "pd.Series[float]", pd.DataFrame]]:
        """Yield each data set with its selectors' oriented scores and its paired differences."""
        pairs, scores = self.differences().reset_index(), self._tabulate_scores()
        for dataset in dict.fromkeys([*self.table["dataset"], *self.failures["dataset"]]):
            valid = scores.reindex([dataset], columns=[*self.recipes]).iloc[0].dropna()
            yield dataset, valid, pairs[pairs["dataset"] == dataset]
