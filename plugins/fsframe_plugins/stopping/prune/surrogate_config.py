"""Choose the surrogates that resemble the user's model."""

from typing import Any

import attrs
import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from fsframe import Learner, final_step
from fsframe.kernels import Array
from fsframe_plugins.numerics.pipelines import has_identity_features
from fsframe_plugins.stopping.prune.trees import MAX_LEAVES

_TREE_MODULES = (
    *("lightgbm", "xgboost", "sklearn.tree", "sklearn.ensemble._forest", "sklearn.ensemble._gb"),
    *("sklearn.ensemble._hist_gradient_boosting", "catboost", "sksurv.ensemble.forest"),
)
_LINEAR_MODELS = {
    *("LinearRegression", "LogisticRegression", "Ridge", "RidgeClassifier", "BayesianRidge"),
    *("LogisticRegressionCV", "RidgeCV", "RidgeClassifierCV", "LassoCV", "ElasticNetCV"),
    *("Lasso", "ElasticNet", "LinearSVC", "LinearDiscriminantAnalysis", "PenalizedCox"),
}
_COLUMNWISE_STEPS = {
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"),
    *("SimpleImputer", "OneHotEncoder"),
}
_CUSTOM_PREFIXES = (
    *("monoton", "interaction_", "cegb", "feature_contri", "feature_pen", "positive"),
    *("feature_weights", "first_feature_use", "per_object", "text_features", "ignored_features"),
)
_STANDARD_LOSSES = {
    *(None, "binary", "multiclass", "regression", "l2"),
    *("binary:logistic", "multi:softprob", "reg:squarederror"),
    *("log_loss", "squared_error", "squared_hinge", "hinge"),
    *("Logloss", "MultiClass", "RMSE"),
}


@attrs.frozen
class SurrogateConfig:
    """`n_leaves` is 0 for no tree surrogate. With `use_model`, the user's model also runs RFE.

    `custom_model` is the user's `SurrogateModel`. `is_thorough` makes RFE slower and more precise.
    """

    n_leaves: int
    use_linear: bool
    use_model: bool
    custom_model: Any = None
    is_thorough: bool = False

    @classmethod
    def from_learner(cls, learner: Learner) -> "SurrogateConfig":
        last = final_step(learner.model)
        last = last.estimator if type(last).__name__.startswith("MultiOutput") else last
        params, classes = last.get_params(deep=False), type(last).__mro__
        standard = _has_columnwise_steps(learner.model) and not any(map(_is_custom, params.items()))
        standard = standard and not any(c.__name__.endswith("Ranker") for c in classes)
        if any(c.__module__.startswith(_TREE_MODULES) for c in classes):
            return cls(_get_max_leaves(params), use_linear=False, use_model=not standard)
        if standard and any(c.__name__ in _LINEAR_MODELS for c in classes):
            return cls(0, use_linear=True, use_model=False)
        return cls(MAX_LEAVES, use_linear=True, use_model=True)


def get_min_columns(learner: Learner) -> int:
    """Return the largest `n_components`: a step such as PCA needs that many columns."""
    params = learner.model.get_params().items()
    counts = [n for key, n in params if key.endswith("n_components") and isinstance(n, int)]
    return max(counts, default=0)


def get_gain_importances(model: Any, n_features: int) -> Array:
    """Return each feature's total gain in a fitted tree model; zeros if it is unavailable."""
    last = final_step(model)
    if not hasattr(type(last), "feature_importances_") or not has_identity_features(
        model, n_features
    ):
        return np.zeros(n_features)
    if hasattr(last, "importance_type"):  # by default the boosters count splits, or take a mean
        last.importance_type = "total_gain" if hasattr(last, "get_booster") else "gain"
    try:
        gains = np.asarray(getattr(last, "feature_importances_", ()), float)
    except NotImplementedError:  # as in scikit-survival's forests
        return np.zeros(n_features)
    return np.nan_to_num(gains) if gains.shape == (n_features,) else np.zeros(n_features)


def _has_columnwise_steps(model: Any) -> bool:
    """Return whether a pipeline's transformers only scale, impute or encode single columns."""
    return not isinstance(model, Pipeline) or all(
        _is_columnwise(step) for _, step in model.steps[:-1]
    )


def _is_columnwise(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return all(_is_columnwise(inner) for _, inner in step.steps)
    if isinstance(step, ColumnTransformer):
        return all(
            map(_is_columnwise, [step.remainder, *(entry[1] for entry in step.transformers)])
        )
    return step is None or isinstance(step, str) or type(step).__name__ in _COLUMNWISE_STEPS


def _is_custom(parameter: tuple[str, Any]) -> bool:
    """Detect a constraint, a per-column penalty, or a loss that the surrogates lack."""
    name, value = parameter
    if name in ("objective", "loss", "loss_function"):
        return callable(value) or value not in _STANDARD_LOSSES
    if name == "booster":
        return bool(value == "gblinear")
    return name.startswith(_CUSTOM_PREFIXES) and value is not None and value is not False


def _get_max_leaves(params: dict[str, Any]) -> int:
    """Match the model's tree size: stumps, for example, cannot use an interaction."""
    depth = params.get("max_depth") or params.get("depth") or 0
    limits = [params.get(name) or 0 for name in ("num_leaves", "max_leaves", "max_leaf_nodes")]
    return int(min([MAX_LEAVES, *(n for n in (*limits, 2 ** min(depth, 9)) if n >= 2)]))
