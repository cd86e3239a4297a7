"""The adapter of LightGBM."""

import re
import warnings
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, ClassVar

from fsframe.estimators.adapters.base import Booster, Sample

_FILES_AND_HOSTS = re.compile("file|forced|machine|port$|_model|^(config|data|valid)$")
_EQUIVARIANT_LOSS = re.compile("None|regression|l[12]|r?mse|mae|huber|fair|quantile")


class LightGBM(Booster):
    class_names = ("LGBMClassifier", "LGBMRegressor", "LGBMRanker")
    defaults: ClassVar[Mapping[str, Any]] = {"n_jobs": 1, "verbose": -1}

    @classmethod
    def list_parameters(cls, estimator_class: type) -> Collection[str]:
        aliases = import_module("lightgbm.basic")._ConfigAliases._get_all_param_aliases()
        allowed = (aliases[name] for name in aliases if not _FILES_AND_HOSTS.search(name))
        return set(estimator_class().get_params()).union(*allowed)

    @property
    def stops_early(self) -> bool:
        aliases = ("early_stopping_round", "early_stopping_rounds", "early_stopping")
        return bool((self.get_parameter(*aliases, "n_iter_no_change") or 0) > 0)

    @property
    def is_shift_equivariant(self) -> bool:
        loss = self.get_parameter("objective", "objective_type", "application", "app", "loss")
        return not self.is_ranker and bool(_EQUIVARIANT_LOSS.match(str(loss)))

    def parse_parameter(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and value.startswith("name:"):
            return value.removeprefix("name:").split(",")
        return super().parse_parameter(name, value)

    def fit(self, train: Sample, validation: Sample | None) -> None:
        options: dict[str, Any] = {"group": train.count_query_rows()} if self.is_ranker else {}
        if train.weights is not None:
            options["sample_weight"] = train.weights
        if validation:
            # Version 4.7 deprecates eval_set for eval_y, but does not encode eval_y's class labels.
            warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
            options["eval_set"] = [(validation.X, validation.y)]
            options["eval_sample_weight"] = [validation.weights]
            if self.is_ranker:
                options["eval_group"] = [validation.count_query_rows()]
        self.model.fit(train.X, train.y, **options)
