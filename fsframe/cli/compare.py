"""fsframe compare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import attrs
from typer import Argument, Exit, Option

from fsframe.cli import options as shared
from fsframe.cli.console import print_notice, print_table
from fsframe.cli.jobs import make_selector, read_selector_dataset, resolve_target, use_scheduler
from fsframe.errors import InputError
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.spreadsheet import format_safe_csv
from fsframe.inputs.study import Study
from fsframe.runtime.atomic import write_atomically

if TYPE_CHECKING:
    from fsframe.evaluation.comparison import Comparison
    from fsframe.inputs.files.dataset import Dataset
    from fsframe.selection.selector import Selector


@shared.add_file_options
@shared.add_study_options
def compare(
    files: Annotated[list[Path] | None, Argument(metavar="FILE...", help="The data sets.")] = None,
    *,
    target: Annotated[
        list[str] | None, Option(metavar="COL", help="The target column; repeatable.")
    ] = None,
    event: shared.Event = None,
    positive: shared.Positive = None,
    recipe: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE",
            help="Repeatable, and changes may follow: 'mrmr stop.k=20'. "
            "By default relevant, compact and boruta.",
        ),
    ] = None,
    simulate: Annotated[
        list[str] | None, Option(metavar="NAME|all", help="Use a simulated scenario.")
    ] = None,
    runs: Annotated[int, Option(metavar="N", min=2, help="Runs per simulation.")] = 50,
    folds: Annotated[int, Option(metavar="N", min=2, help="Cross-validation folds.")] = 5,
    repeats: Annotated[int, Option(metavar="N", min=1, help="Cross-validation repeats.")] = 1,
    scoring: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An fsframe or scikit-learn metric; the first ranks."),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="An evaluation model. Default: five.")
    ] = None,
    task: shared.Task = None,
    settings: shared.Settings = None,
    drop: shared.Drop = None,
    keep: shared.Keep = None,
    seed: shared.Seed = None,
    output_format: Annotated[
        Literal["table", "json", "csv"], Option("--format", help="How to print it.")
    ] = "table",
    report: shared.Report = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write each row's held-out predictions.")
    ] = None,
    schema: shared.Schema = None,
    scheduler: shared.Scheduler = None,
    verbose: shared.Verbose = 0,
    study: Study,
    options: FileOptions,
) -> None:
    """Compare selectors on held-out rows of each FILE, or on simulated tables."""
    from fsframe.evaluation import folds as cross_validation
    from fsframe.evaluation.comparison import Comparison
    from fsframe.evaluation.simulation import compare_simulated
    from fsframe.inputs.files.writing import check_writable

    if bool(files) == bool(simulate) or (files and not target):
        raise InputError("Give either FILE... with --target, or --simulate")
    if simulate and (scoring or predictions or repeats > 1):
        raise InputError("--scoring, --repeats and --predictions are for files, not --simulate")
    for path, suffix in ((report, ".html"), (predictions, ".csv")):
        if path:
            check_writable(path, [*(files or ()), options.labels], [suffix])

    def build_selector(entry: str) -> "Selector":
        source, *overrides = [entry] if Path(entry).is_file() else entry.split() or [entry]
        overrides = [*(settings or ()), *overrides]
        return make_selector(source, overrides, seed, study, keep=keep, schema=schema)

    entries = recipe or ["relevant", "compact", "boruta"]
    notices: list[str] = []
    shared_arguments: dict[str, Any] = {"random_state": seed or 0, "verbose": verbose}
    with use_scheduler(scheduler):
        if not (files and target):
            unseeded = {e: build_selector(e).set_params(random_state=None) for e in entries}
            scenarios = None if simulate == ["all"] else simulate
            comparisons = [compare_simulated(unseeded, scenarios, runs=runs, **shared_arguments)]
        else:
            targets, task_name = resolve_target(target, event, task)
            options = attrs.evolve(options, target=targets[0])
            stems, jobs = [file.stem for file in files], []
            for file in files:  # read all files first, to fail before any fit
                selectors = {entry: build_selector(entry) for entry in entries}
                name = file.stem if stems.count(file.stem) == 1 else str(file)
                dataset = read_selector_dataset(
                    [*selectors.values()], file, targets, drop or (), options, notices.append
                )
                jobs.append((dataset, selectors, name))
            comparisons = [
                cross_validation.compare(
                    dataset.X,
                    dataset.y,
                    selectors,
                    name=name,
                    cv=folds,
                    repeats=repeats,
                    scoring=scoring,
                    models=model,
                    task=task_name or "auto",
                    positive=positive,
                    infer_design=study.infer_design,
                    keep=next(iter(selectors.values())).keep if keep else (),
                    **shared_arguments,
                )
                for dataset, selectors, name in jobs
            ]
            if predictions:
                _write_predictions(comparisons, [dataset for dataset, _, _ in jobs], predictions)
    comparison = Comparison.join(comparisons)
    comparison = attrs.evolve(comparison, notices=notices + comparison.notices)
    try:
        if report:
            from fsframe.reporting.report import write_report

            write_report(comparison, report)
    finally:  # print even if the report cannot be written
        _print_comparison(comparison, output_format, simulated=bool(simulate))
    if not set(comparison.recipes) & set(comparison.table["selector"]):
        raise Exit(2)


def _write_predictions(results: list["Comparison"], datasets: list["Dataset"], path: Path) -> None:
    """Write held-out predictions with the file's 1-based row numbers, and its ids if any."""
    import pandas as pd

    frames = []
    for comparison, dataset in zip(results, datasets, strict=True):
        if comparison.predictions is not None:
            rows = dataset.X.index.to_numpy()[comparison.predictions["row"]]
            frames.append(frame := comparison.predictions.assign(row=rows))
            if dataset.id:
                frame["id"] = dataset.sheet.table[dataset.id].take(rows - 1).to_pylist()
    if frames:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(format_safe_csv(pd.concat(frames)), encoding="utf-8")


def _print_comparison(comparison: "Comparison", output_format: str, simulated: bool) -> None:
    for notice in comparison.notices:
        print_notice(notice)
    failures = comparison.failures.groupby(["dataset", "selector", "error"])
    for (dataset, selector, error), failed_runs in failures:
        print_notice(f"{selector} failed on {dataset} in {len(failed_runs)} run(s): {error}")
    if output_format != "table":
        print(comparison.to_json() if output_format == "json" else comparison.to_csv().rstrip("\n"))
    elif len(comparison.table):
        summary = comparison.readable(simulated or set(comparison.scoring.values()))
        print_table(list(summary.columns), summary.itertuples(index=False))
        print("", *filter(None, [*comparison.headlines(), comparison.ranking_text()]), sep="\n")
