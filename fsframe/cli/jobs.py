"""Build selectors and read their inputs, for `select` and `compare`."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from fsframe.cli.options import parse_overrides
from fsframe.errors import InputError, RecipeError
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.study import Study, as_column_list

if TYPE_CHECKING:
    from fsframe.inputs.cells.inference import Notify
    from fsframe.inputs.files.dataset import Dataset
    from fsframe.inputs.streams.partitions import PartitionedTable
    from fsframe.selection.result import Result
    from fsframe.selection.selector import Selector


def make_selector(
    recipe: str | None, settings: Iterable[str], seed: int | None, study: Study, **flags: Any
) -> "Selector":
    """Build the recipe's selector, overridden by --set and by the flags that are not None."""
    from fsframe.config.recipe_files import RECIPE_FORMAT
    from fsframe.selection import recipes

    flags = {"random_state": seed, **flags}
    overrides = parse_overrides(settings) | study.specified_fields
    overrides |= {name: value for name, value in flags.items() if value is not None}
    selector = recipes.recipe(recipe or f"format = {RECIPE_FORMAT}\n", **overrides)
    return selector.set_params(random_state=selector.random_state or 0)


def resolve_target(
    targets: Sequence[str], event: str | None, task: str | None
) -> tuple[list[str], str | None]:
    """Return the target columns and the task. With --event, --target is a censored time."""
    if event is None:
        return list(targets), task
    if len(targets) != 1 or task not in (None, "survival"):
        raise InputError("--event takes one --target, the time, and no other --task")
    return [*targets, event], "survival"


@attrs.frozen
class Job:
    """The arguments of `Selector.fit`, and a writer for the selected columns."""

    arguments: tuple[Any, Any, Any]
    write_output: Callable[[Sequence[str], Path], None]
    excluded_row_count: int = 0

    def fit_selector(self, selector: "Selector", n_subsamples: int | None) -> "Result":
        """Fit, and add the rows without a target or a weight to the study's `left_out`."""
        X, y, weights = self.arguments
        if n_subsamples:
            from fsframe.evaluation.subsamples import stability

            result = stability(selector, X, y, n_subsamples, sample_weight=weights)
        else:
            result = selector.fit(X, y, weights).result_
        if excluded_count := self.excluded_row_count + result.study.get("left_out", 0):
            return attrs.evolve(result, study=result.study | {"left_out": excluded_count})
        return result


def read_job(
    selector: "Selector",
    files: Mapping[Path, Path],
    targets: Sequence[str],
    drop: Iterable[str],
    weight: str | None,
    options: FileOptions,
    output: Path | None,
    notify: "Notify",
) -> Job:
    """Read the files, or stream them if too large. Check that `output` can hold the columns."""
    from fsframe.inputs.files.writing import check_capacity, write_columns
    from fsframe.inputs.streams.file_tables import get_streamable_table, open_files
    from fsframe.inputs.streams.writing import check_row_limit

    options = attrs.evolve(options, target=next(iter(targets), None))
    if parts := get_streamable_table(source := open_files(files, options)):
        if output:
            check_row_limit(parts, output)
        return _build_streaming_job(selector, parts, targets, drop, weight)
    dataset = read_selector_dataset(
        [selector], source, targets, drop, options, notify, weight=weight, allow_weights=True
    )
    ids = [dataset.id] if dataset.id else []
    if output:
        check_capacity(dataset.sheet, [*ids, *dataset.X, *dataset.y], output)

    def write_output(selected: Sequence[str], path: Path) -> None:
        write_columns(dataset.sheet, [*ids, *selected, *dataset.y], path, dataset.options)

    excluded_row_count = dataset.sheet.n_rows - len(dataset.X)
    return Job((dataset.X, dataset.y, dataset.weights), write_output, excluded_row_count)


def read_selector_dataset(
    selectors: list["Selector"],
    file: "Path | PartitionedTable",
    targets: Sequence[str],
    drop: Iterable[str],
    options: FileOptions,
    notify: "Notify",
    *,
    weight: str | None = None,
    allow_weights: bool = False,
) -> "Dataset":
    """Read and validate a file, and resolve the selectors' column names against it."""
    from fsframe.inputs.files.dataset import read_dataset
    from fsframe.inputs.schemas import load_schema
    from fsframe.inputs.streams.file_tables import load_source

    schema = next((load_schema(s.schema) for s in selectors if s.schema), None)
    options = attrs.evolve(options, drop=(drop := tuple(drop)))
    file = file if isinstance(file, Path) else file.with_options(drop=drop)
    source, requested = load_source(file, notify), _list_requested_columns(selectors)
    dataset = read_dataset(
        source,
        targets,
        options,
        notify,
        drop=drop,
        requested_names=requested,
        weight=weight,
        schema=schema,
    )
    if dataset.weights is not None and not allow_weights:
        raise InputError(
            f"{file} has row weights, which this command does not support; give --drop "
            f"{dataset.weights.name!r} to ignore them"
        )
    for selector in selectors:
        _resolve_roles(selector.set_params(schema=None), dataset.sheet.names, dataset.X.columns)
    return dataset


def _list_requested_columns(selectors: list["Selector"]) -> list[str]:
    """Return the column names in the selectors' `keep` and study design."""
    names = [name for selector in selectors for name in as_column_list(selector.keep)]
    names += [name for selector in selectors for _, name in Study.from_selector(selector).columns]
    return [name for name in names if isinstance(name, str)]


def _build_streaming_job(
    selector: "Selector",
    parts: "PartitionedTable",
    targets: Sequence[str],
    drop: Iterable[str],
    weight: str | None,
) -> Job:
    """Resolve the columns as `read_selector_dataset` does, without reading any row."""
    from fsframe.inputs.files.dataset import find_roles
    from fsframe.inputs.schemas import load_schema
    from fsframe.inputs.streams.partitions import discard_notice
    from fsframe.inputs.streams.writing import write_partitioned_table

    options, sheet = parts.options or FileOptions(), parts.to_empty_sheet()
    schema = selector.schema and load_schema(selector.schema)
    y, weight, excluded, text_names = find_roles(sheet, targets, options, drop, weight, schema)
    included = [name for name in parts.names if name not in excluded]
    if schema:
        selector.set_params(schema=schema.remove_columns([*excluded & set(schema.columns)]))
    _resolve_roles(selector, parts.names, set(included) - {*y, weight})

    def write_output(selected: Sequence[str], path: Path) -> None:
        columns = parts.select_columns([*filter(None, [sheet.id]), *selected, *y])
        write_partitioned_table(columns.with_options(text=text_names), path, discard_notice)

    X = parts.select_columns(included).with_options(
        text=[n for n in text_names if n in included], id=None
    )
    return Job((X, y, weight), write_output)


def _resolve_roles(selector: "Selector", names: Sequence[str], candidates: Container[Any]) -> None:
    """Replace the column names in the selector's parameters with their matches in `names`."""
    from fsframe.inputs.files.names import find_column

    name_lookup = dict.fromkeys(names)

    def resolve_name(name: Any, parameter: str) -> Any:
        if not isinstance(name, str):
            return name
        flag = f"--{parameter.replace('_', '-')}"
        if (name := find_column(name, name_lookup, flag)) in candidates:
            return name
        raise InputError(f"{flag}: {name!r} is the target, the id, the weight or a dropped column")

    study = Study.from_selector(selector).rename_columns(resolve_name)
    keep = tuple(resolve_name(name, "keep") for name in as_column_list(selector.keep))
    selector.set_params(keep=keep, **study.roles)
    if isinstance(groups := selector.feature_groups, Mapping):
        resolved_groups = {
            name: [resolve_name(column, "feature_group") for column in as_column_list(columns)]
            for name, columns in groups.items()
        }
        selector.set_params(feature_groups=resolved_groups)


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Route joblib tasks to the Dask scheduler at `address`, unless it is None."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise RecipeError("--scheduler needs Dask: run `pip install 'dask[distributed]'`")
    import distributed
    import joblib

    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach {address}: {error}") from error
    with client, joblib.parallel_config(backend="dask"):
        yield
