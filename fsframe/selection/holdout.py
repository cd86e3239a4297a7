"""Score the fitted models on new rows, with paired intervals."""

from typing import Any, cast

import attrs
import numpy as np
import pandas as pd

from fsframe.data.data import Data
from fsframe.data.design import Design
from fsframe.data.table import Table
from fsframe.errors import InputError
from fsframe.inputs.columns import read_columns
from fsframe.inputs.design import encode_times
from fsframe.inputs.vectors import get_row_index, read_vector, read_weights
from fsframe.selection.deployment import KEPT, Deployment
from fsframe.selection.result import Result
from fsframe.validation import Estimate, Jackknife


def evaluate_holdout(
    deployment: Deployment, result: Result, X: Any, y: Any, sample_weight: Any, groups: Any = None
) -> pd.DataFrame:
    tables = {
        name: deployment.take_columns(X, deployment.supports[name], "candidate")
        for name in deployment.models
    }
    index = get_row_index(X, n_rows := tables[KEPT].shape[0])
    weights = None if sample_weight is None else read_weights(sample_weight, index)
    design = _read_design(deployment, result, X, groups, index)
    data = Data(Table.of(np.zeros((n_rows, 1)), design=design), np.zeros(n_rows))
    data = data.about(deployment.target_encoder.encode(y, index))
    data, rows = attrs.evolve(data, positive=deployment.positive), np.arange(n_rows)
    jackknife = Jackknife.from_data(data, [(rows[:0], rows)], result.seed)

    metric, y, estimates = deployment.metric, deployment.encode_target(y, index), {}
    for name, model in deployment.models.items():
        score_subsets = metric.bind(model, tables[name], y, weights, design.groups)
        replicates = jackknife.compute_replicates(0, score_subsets)
        if np.isnan(replicates[0]):
            raise InputError(f"{metric.name} is undefined on the new rows, as with a single class")
        estimates[name] = Estimate(jackknife, replicates[None], metric.name)
    records = [
        {"features": name, "size": int(deployment.supports[name].sum()), "scoring": metric.name}
        | _summarize_estimate("score", estimate)
        | ({} if name == KEPT else _summarize_estimate("gain", estimates[KEPT] - estimate))
        for name, estimate in estimates.items()
    ]
    return pd.DataFrame(records).set_index("features")


def _summarize_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    low, high = estimate.compute_interval(conditional=True)  # the models are fixed
    return {name: estimate.score, f"{name}_low": low, f"{name}_high": high}


def _read_design(
    deployment: Deployment, result: Result, X: Any, groups: Any, index: "pd.Index[Any]"
) -> Design:
    """Return the sampling units: subjects, or else consecutive rows with random ties in time."""

    def read_role(role: str) -> "pd.Series[Any] | None":
        names = cast(dict[str, Any], result.study).get(role, [])
        if not (support := np.array([str(name) in names for name in deployment.features])).any():
            return None
        column = read_columns(deployment.take_columns(X, support, role)).get_original(0)
        return read_vector(column.set_axis(index), role, index)

    subjects = read_role("group_by") if groups is None else read_vector(groups, "groups", index)
    if subjects is not None:
        return Design(len(index), groups=pd.factorize(subjects)[0])
    if (times := read_role("order_by")) is None:
        return Design(len(index))
    ties = np.random.default_rng(result.seed).permutation(len(index))
    return Design(len(index), order=np.argsort(np.lexsort((ties, encode_times(times)[0]))))
