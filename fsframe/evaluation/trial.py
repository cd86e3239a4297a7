"""One selector on one fold: select, fit the evaluation models, and score them."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.evaluation.metrics import Scorer
from fsframe.evaluation.predictions import Predictions, predict_test_rows
from fsframe.evaluation.running import Outcome
from fsframe.evaluation.selectors import SharedSettings, run_selector
from fsframe.inputs.problem import read_problem
from fsframe.kernels import Array
from fsframe.validation import Jackknife, Split

MAX_MODEL_ROWS = 10_000
"""The evaluation models train and test on samples of this size; an SVM takes hours on many more."""


@attrs.frozen(eq=False, kw_only=True)
class Trial:
    """What the folds of one data set share. `jackknife.splits` are the samples of `splits`."""

    X: Any
    y: Any
    groups: Index | None
    settings: SharedSettings
    models: Mapping[str, Any]
    scorers: Mapping[str, Scorer]
    splits: Sequence[Split]
    jackknife: Jackknife
    seed: int

    def __call__(self, selector: Any, dataset: str, fold: int) -> Outcome:
        train, settings = self.splits[fold][0], self.settings
        groups = None if self.groups is None else self.groups[train]
        selection = run_selector(
            selector, self._take_rows(train), self.y[train], settings, self.seed, groups=groups
        )

        problem = read_problem(
            self.X,
            self.y,
            settings.study,
            groups=self.groups,
            task=settings.task,
            keep=settings.keep,
        )
        train, test = self.jackknife.splits[fold]
        columns = np.flatnonzero(selection.kept[problem.positions])
        data = problem.data.take(columns).take_rows(np.r_[train, test])
        train, test = np.split(np.arange(len(data.y)), [len(train)])
        predictions, replicates, notices = {}, dict[Any, Any](), list[str]()
        with warnings.catch_warnings(action="ignore"):
            for name, model in self.models.items():
                predictions[name] = output = predict_test_rows(model, data, train, test, self.seed)
                notices += [f"{name}: {output.remark}"] if output.remark else []
                scores = self._score_model(name, output, data.take_rows(test), fold, notices)
                replicates |= {(name, metric): values for metric, values in scores.items()}
        rows = [(*key, values[0]) for key, values in replicates.items()]
        figures = [
            (None, "kept", selection.kept.sum()),
            *rows,
            (None, "seconds", selection.seconds),
        ]
        return Outcome(figures, selection, None, replicates, predictions, notices)

    def _score_model(
        self, name: str, predictions: Predictions, test: Data, fold: int, notices: list[str]
    ) -> dict[str, Array]:
        """Return the jackknife replicates by metric; NaN, with a notice, where a scorer fails."""
        X, replicates = self._take_rows(self.jackknife.splits[fold][1]), {}
        y, groups = test.target.values, test.table.design.groups
        for metric, scorer in self.scorers.items():
            try:
                score = partial(scorer.score_subsets, predictions, X, y, groups=groups)
                replicates[metric] = self.jackknife.compute_replicates(fold, score)
            except (AttributeError, ValueError) as error:  # such as no predict_proba
                replicates[metric] = np.full(self.jackknife.blocks.max() + 2, np.nan)
                notices.append(f"{metric} leaves out {name} where it fails: {error}")
        return replicates

    def _take_rows(self, rows: Index) -> Any:
        return getattr(self.X, "iloc", self.X)[rows]


def sample_model_rows(split: Split, seed: int, queries: Index | None = None) -> Split:
    """Sample each side that is too long. With `queries`, all but the last one drawn are whole."""
    rng = np.random.default_rng(seed)

    def shuffle_rows(rows: Index) -> Index:
        if queries is None:
            return rng.permutation(rows)
        return rows[np.argsort(rng.permutation(queries.max() + 1)[queries[rows]], kind="stable")]

    train, test = (
        shuffle_rows(rows)[:MAX_MODEL_ROWS] if len(rows) > MAX_MODEL_ROWS else rows
        for rows in split
    )
    return train, test
