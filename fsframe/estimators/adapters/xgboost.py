"""The adapter of XGBoost."""

import re
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from fsframe.estimators.adapters.base import Booster, Sample, bound_times, sign_times

# Parameters of the library that its scikit-learn classes take only as keywords.
_KEYWORDS = (
    *("huber_slope", "quantile_alpha", "tweedie_variance_power"),
    *("aft_loss_distribution", "aft_loss_distribution_scale"),
    *("lambdarank_pair_method", "lambdarank_num_pair_per_sample", "ndcg_exp_gain"),
    *("normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop"),
)
_EQUIVARIANT_LOSS = re.compile("reg:(squared|absolute|pseudohuber|quantile)error")


class XGBoost(Booster):
    class_names = ("XGBClassifier", "XGBRegressor", "XGBRanker")
    defaults: ClassVar[Mapping[str, Any]] = {"n_jobs": 1, "enable_categorical": True}
    needs_class_ranks = True

    @classmethod
    def list_parameters(cls, estimator_class: type) -> Collection[str]:
        return {*estimator_class().get_params(), *_KEYWORDS}

    @property
    def stops_early(self) -> bool:
        early_stopping = import_module("xgboost.callback").EarlyStopping
        has_callback = any(isinstance(c, early_stopping) for c in self.model.callbacks or ())
        return has_callback or bool(self.model.early_stopping_rounds)

    @property
    def needs_survival(self) -> bool:
        return self.model.objective in ("survival:cox", "survival:aft")

    @property
    def predicts_time(self) -> bool:
        return bool(self.model.objective == "survival:aft")

    @property
    def is_shift_equivariant(self) -> bool:
        is_equivariant = _EQUIVARIANT_LOSS.match(str(self.model.objective))
        return bool(is_equivariant) and self.model.base_score is None

    def format_parameter(self, name: str, value: Any) -> Any:
        if value and name == "interaction_constraints" and isinstance(value[0][0], int):
            return str(value)
        if value and name == "monotone_constraints" and isinstance(value, list):
            return f"({','.join(str(int(sign)) for sign in value)})"
        return value or None

    def fit(self, train: Sample, validation: Sample | None) -> None:
        samples = [_add_absent_classes(train), *([validation] if validation else [])]
        if self.predicts_time:
            return self._fit_aft(samples)
        if self.needs_survival:
            samples = [sample._replace(y=sign_times(sample.y)) for sample in samples]
        if self.is_ranker:
            samples = [s._replace(weights=s.compute_query_weights()) for s in samples]
        train, options = samples[0], dict[str, Any]()
        if train.weights is not None:
            options["sample_weight"] = train.weights
        if self.is_ranker:
            options["qid"] = train.queries
        for sample in samples[1:]:
            options |= {"eval_set": [sample[:2]], "sample_weight_eval_set": [sample.weights]}
            options["verbose"] = False
            if self.is_ranker:
                options["eval_qid"] = [sample.queries]
        self.model.fit(train.X, train.y, **options)

    def _fit_aft(self, samples: list[Sample]) -> None:
        """The scikit-learn API cannot pass label bounds, so train natively and load the result."""
        xgboost, model, matrices = import_module("xgboost"), self.model, []
        names = ("missing", "enable_categorical", "feature_types", "feature_weights")
        options = {name: getattr(model, name) for name in names}
        for sample in samples:
            lower, upper = bound_times(sample.y, np.inf).T
            bounds = {"label_lower_bound": lower, "label_upper_bound": upper}
            matrices.append(xgboost.DMatrix(sample.X, weight=sample.weights, **bounds, **options))
        booster = xgboost.train(
            model.get_xgb_params(),
            matrices[0],
            model.get_num_boosting_rounds(),
            evals=[(matrix, "validation") for matrix in matrices[1:]],
            early_stopping_rounds=model.early_stopping_rounds,
            callbacks=model.callbacks,
            verbose_eval=False,
        )
        model.load_model(booster.save_raw())


def _add_absent_classes(sample: Sample) -> Sample:
    """Append a row of negligible weight for each absent class, since XGBoost rejects label gaps."""
    if not sample.n_classes or not len(absent := np.setdiff1d(range(sample.n_classes), sample.y)):
        return sample
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    padded = sample.take(np.r_[np.arange(len(sample.y)), np.zeros(len(absent), np.intp)])
    weights = np.r_[weights, np.full(len(absent), 1e-3)]
    return padded._replace(y=np.r_[sample.y, absent], weights=weights)
