"""The fits that `prune` shares or omits."""

import gc

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from fsframe import Context, Data, Table, recipe
from fsframe_plugins.numerics.bins import BinnedTable
from fsframe_plugins.stopping.prune.groups import FeatureGroups
from fsframe_plugins.stopping.prune.surrogate import SearchData
from fsframe_plugins.stopping.prune.trees import TreeSurrogate


def make_data(row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=[*"abcd"])
    return X, 3 * X.a + 0.1 * rng.normal(size=row_count)


def count_data_objects():
    gc.collect()
    return sum(type(item) is Data for item in gc.get_objects())


@pytest.mark.parametrize("component_count", [2, 3])
def test_forced_columns_count_towards_n_components(component_count):
    model = make_pipeline(PCA(component_count), Ridge())
    selector = recipe("prune", stop__estimator=model, stop__max_loss=1.0, keep=["a"], n_jobs=1)
    assert len(selector.fit(*make_data(200)).get_feature_names_out()) == component_count


def test_trial_fit_runs_once_per_fit_and_retains_no_data(monkeypatch):
    row_counts, fit = [], Ridge.fit

    def record_fit(self, X, y):
        row_counts.append(len(X))
        return fit(self, X, y)

    monkeypatch.setattr(Ridge, "fit", record_fit)
    initial_count = count_data_objects()
    selector = recipe("prune", stop__estimator=make_pipeline(Ridge()), n_jobs=1)
    selector.fit(*make_data(600)).fit(*make_data(600))
    assert sum(count < 200 for count in row_counts) == 2
    assert count_data_objects() <= initial_count


def test_tree_surrogate_replaces_a_dropped_column_by_its_duplicate():
    X, y = make_data(600)
    data, rows = Data(Table.of(X.assign(b=X.a).to_numpy()), y.to_numpy(), 0), np.arange(600)
    inputs = SearchData(data, FeatureGroups.from_data(data, np.arange(4), None), Context())
    surrogate = TreeSurrogate(inputs, BinnedTable.from_table(data.table, 31), 15, False)
    subsets = [np.arange(4), np.array([1, 2, 3]), np.array([2, 3])]
    full, duplicate, noise = surrogate.predict_subsets(subsets, (rows[:400], rows[400:]))[:, 0]
    assert duplicate == pytest.approx(full)
    assert np.corrcoef(full, y[400:])[0, 1] > 0.95
    assert abs(np.corrcoef(noise, y[400:])[0, 1]) < 0.2
