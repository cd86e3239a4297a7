"""Store each finished trial in a file, named by a hash of everything that it depends on."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import attrs
import joblib
import numpy as np
import pandas as pd

from fsframe.evaluation.predictions import Predictions
from fsframe.evaluation.running import Outcome
from fsframe.evaluation.selectors import Selection
from fsframe.evaluation.trial import Trial
from fsframe.runtime.atomic import write_atomically
from fsframe.selection.checkpoint import flatten_parameters, make_writable_directory
from fsframe.selection.code_digest import hash_code, hash_definitions


class TrialCheckpoint:
    """The saved outcomes of one data set. Neither its name nor a selector's label is hashed."""

    def __init__(
        self, directory: str | PathLike[str], trial: Trial, selectors: Mapping[str, Any]
    ) -> None:
        self._directory, trial_hash = make_writable_directory(directory), _hash_trial(trial)
        self._hashes = {
            name: hash_definitions([trial_hash, *flatten_parameters(selector)])
            for name, selector in selectors.items()
        }

    def load(self, selector: str, fold: int) -> Outcome | None:
        """Return None if the file is missing or damaged, so that the trial runs again."""
        try:
            with self._get_path(selector, fold).open("rb") as file, np.load(file) as arrays:
                fields = json.loads(
                    arrays["fields"].item(),
                    object_hook=lambda item: arrays[item["array"]] if "array" in item else item,
                )
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return None
        return Outcome(
            figures=[tuple(row) for row in fields["figures"]],
            selection=Selection(*fields["selection"]),
            replicates={tuple(key): values for key, values in fields["replicates"]},
            predictions={model: Predictions(*values) for model, values in fields["predictions"]},
            notices=fields["notices"],
        )

    def save(self, selector: str, fold: int, outcome: Outcome) -> None:
        """Write JSON that refers to arrays beside it, so that loading needs no pickle."""
        assert outcome.selection
        fields = {
            "figures": outcome.figures,
            "selection": attrs.astuple(outcome.selection),
            "replicates": [*outcome.replicates.items()],
            "predictions": [(model, attrs.astuple(p)) for model, p in outcome.predictions.items()],
            "notices": outcome.notices,
        }
        arrays: dict[str, Any] = {}

        def encode_array(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := str(len(arrays))] = value
            return {"array": name}

        text = json.dumps(fields, default=encode_array)
        with write_atomically(self._get_path(selector, fold)) as path:
            np.savez_compressed(path, fields=text, **arrays)

    def _get_path(self, selector: str, fold: int) -> Path:
        return self._directory / f"trial-{self._hashes[selector][:32]}-{fold}.npz"


def _hash_trial(trial: Trial) -> str:
    X = trial.X
    if isinstance(X, pd.DataFrame):  # a frame's pickle depends on its internal block layout
        X = [(name, column.dtype, column.to_numpy()) for name, column in X.items()]
    data_hash = joblib.hash([X, trial.y, trial.groups, trial.splits, trial.jackknife.blocks])
    scorers = [(name, scorer.metric.scoring) for name, scorer in trial.scorers.items()]
    settings = [data_hash, trial.seed, trial.settings, [*trial.models.items()], scorers]
    bundled_hash = hash_code([], source_classes=[])  # a checkout changes within one version
    return hash_definitions([bundled_hash, *flatten_parameters(settings)])
