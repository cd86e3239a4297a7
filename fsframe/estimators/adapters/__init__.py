"""One adapter per library: where its estimators depart from scikit-learn's conventions."""

from typing import Any

from fsframe.estimators.adapters.base import Adapter, Booster, Sample
from fsframe.estimators.adapters.catboost import CatBoost
from fsframe.estimators.adapters.lightgbm import LightGBM
from fsframe.estimators.adapters.scikit_learn import ScikitLearn, ScikitSurvival
from fsframe.estimators.adapters.transformers import (
    CategoryEncoders,
    FeatureEngine,
    ImbalancedLearn,
)
from fsframe.estimators.adapters.xgboost import XGBoost

__all__ = ["BOOSTERS", "Adapter", "Sample", "get_adapter"]

BOOSTERS: dict[str, type[Booster]] = {
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "catboost": CatBoost,
}
"""By package name, which is also the alias."""

_ADAPTERS: dict[str, type[Adapter]] = {
    **BOOSTERS,
    "sklearn": ScikitLearn,
    "sksurv": ScikitSurvival,
    "category_encoders": CategoryEncoders,
    "feature_engine": FeatureEngine,
    "imblearn": ImbalancedLearn,
}


def get_adapter(estimator: Any) -> Adapter:
    """Return the adapter of the first library that the estimator's class inherits from."""
    packages = (cls.__module__.partition(".")[0] for cls in type(estimator).__mro__)
    return next((_ADAPTERS[p] for p in packages if p in _ADAPTERS), Adapter)(estimator)
