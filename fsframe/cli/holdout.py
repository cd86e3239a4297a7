"""fsframe select --holdout"""

from collections.abc import Sequence
from pathlib import Path

import attrs

from fsframe.data.arrays import to_json_value
from fsframe.errors import InputError
from fsframe.inputs.files.dataset import Dataset, read_dataset
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.streams.file_tables import find_files, load_source, open_files
from fsframe.selection.prediction import has_model_rule
from fsframe.selection.result import Result
from fsframe.selection.selector import Selector


def read_holdout(
    selector: Selector,
    path: Path,
    targets: Sequence[str],
    weight: str | None,
    options: FileOptions,
    notices: list[str],
) -> Dataset:
    """Read the file with the training file's options, before the fit."""
    if not has_model_rule(selector):
        raise InputError("--holdout scores a model, so it needs --recipe prune")

    def add_notice(text: str) -> None:
        notices.append(f"--holdout: {text}")

    options = attrs.evolve(options, target=targets[0])
    try:
        source = load_source(open_files(find_files([path]), options), add_notice)
        return read_dataset(source, targets, options, add_notice, weight=weight)
    except InputError as error:
        raise InputError(f"--holdout: {error}") from error


def add_holdout_scores(result: Result, selector: Selector, dataset: Dataset) -> Result:
    try:
        scores = selector.evaluate(dataset.X, dataset.y, dataset.weights)
    except InputError as error:
        raise InputError(f"--holdout: {error}") from error
    facts = {"rows": len(dataset.X), "scores": scores.reset_index().to_dict("records")}
    return attrs.evolve(result, facts=result.facts | {"holdout": to_json_value(facts)})
