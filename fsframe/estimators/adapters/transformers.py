"""The adapters of libraries of pipeline steps. `subsets` remaps their column lists."""

import re
from importlib import import_module
from typing import Any

from fsframe.estimators.adapters.base import Adapter


class FeatureEngine(Adapter):
    def prepare(self) -> None:
        # By default an unseen level becomes NaN. Only these encoders have a value for it.
        if type(self.model).__name__ in ("CountFrequencyEncoder", "MeanEncoder", "OrdinalEncoder"):
            self.model.set_params(unseen="encode")

    def found_no_columns(self, error: Exception) -> bool:
        is_pending = self.params.get("variables", ()) is None
        is_pending = is_pending and not hasattr(self.model, "variables_")
        return is_pending and bool(re.match(r"No \w+ variables (were )?found", str(error)))


class CategoryEncoders(Adapter):
    def prepare(self) -> None:
        if self.params.get("handle_unknown") == "error":
            self.model.set_params(handle_unknown="value")


class ImbalancedLearn(Adapter):
    def format_parameter(self, name: str, value: Any) -> Any:
        return value

    def adapt_to_features(self, n_features: int | None) -> Any:
        """SMOTENC rejects columns that are all of one type, for which SMOTE and SMOTEN exist."""
        categorical = (params := self.params).get("categorical_features")
        if not isinstance(categorical, list) or len(categorical) not in (0, n_features):
            return self.model
        module = import_module("imblearn.over_sampling")
        sampler = module.SMOTEN if categorical else module.SMOTE
        shared = ("sampling_strategy", "random_state", "k_neighbors")
        return sampler(**{name: params[name] for name in shared})
