"""fsframe select"""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
from typer import Argument, Exit, Option

from fsframe.cli import options as shared
from fsframe.cli.console import enable_event_log, print_notice, print_result
from fsframe.cli.jobs import make_selector, read_job, resolve_target, use_scheduler
from fsframe.errors import EmptySelectionWarning
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.study import Study


@shared.add_file_options
@shared.add_study_options
def select(
    file: Annotated[list[Path], Argument(help="A table, or its parts: files, directories, globs.")],
    *,
    target: Annotated[
        list[str] | None,
        Option(metavar="COL", help="The target column; repeatable. The recipe clean needs none."),
    ] = None,
    event: shared.Event = None,
    positive: shared.Positive = None,
    reference: Annotated[
        str | None, Option(metavar="LEVEL", help="Test each other class against this one.")
    ] = None,
    interact_with: Annotated[
        str | None, Option(metavar="COL", help="Select the features whose effect changes with it.")
    ] = None,
    effect_scale: Annotated[
        Literal["standardized", "raw"] | None, Option(help="raw: in each feature's own units.")
    ] = None,
    min_effect: Annotated[
        float | None, Option(metavar="SIZE", help="Test that the effect exceeds this size.")
    ] = None,
    task: shared.Task = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="See `fsframe recipes`.")
    ] = None,
    settings: shared.Settings = None,
    drop: shared.Drop = None,
    keep: shared.Keep = None,
    weight: Annotated[str | None, Option(metavar="COL", help="Each row's sample weight.")] = None,
    feature_group: Annotated[
        list[str] | None,
        Option(metavar="NAME=COL,COL", help="Keep or drop these together; repeatable."),
    ] = None,
    stability: Annotated[
        int | None, Option(metavar="N", min=2, help="Also select on N half-size subsamples.")
    ] = None,
    holdout: Annotated[
        Path | None, Option(metavar="FILE", help="With prune: score the selection on these rows.")
    ] = None,
    seed: shared.Seed = None,
    output_format: Annotated[
        Literal["table", "json", "csv", "names"],
        Option("--format", help="How to print the result."),
    ] = "table",
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the selected columns and the target.")
    ] = None,
    report: shared.Report = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="DIR", help="Save work here, and resume it.")
    ] = None,
    schema: shared.Schema = None,
    scheduler: shared.Scheduler = None,
    verbose: shared.Verbose = 0,
    study: Study,
    options: FileOptions,
) -> None:
    """Select the features of FILE for the target, with a reason for each decision."""
    from fsframe.cli.holdout import add_holdout_scores, read_holdout
    from fsframe.inputs.files.writing import TABLE_FORMATS, check_writable
    from fsframe.inputs.streams.file_tables import find_files
    from fsframe.selection.deployment import skip_deployment
    from fsframe.selection.fit_arguments import resolve_task

    if verbose > 1:
        enable_event_log()
    flags: dict[str, Any] = {"keep": keep, "checkpoint": checkpoint, "schema": schema}
    flags |= {"reference": reference, "interact_with": interact_with}
    flags |= {"effect_scale": effect_scale, "min_effect": min_effect}
    flags["verbose"] = verbose or None
    flags["feature_groups"] = shared.parse_groups(feature_group or ()) or None
    targets, task_name = resolve_target(target or (), event, task)
    selector = make_selector(
        recipe, settings or (), seed, study, task=task_name, positive=positive, **flags
    )
    resolve_task(selector, targets or None)  # fail before reading
    files = find_files(file)
    for path, formats in [(output, TABLE_FORMATS), (report, [".html"])]:
        if path:
            check_writable(path, [*files, options.labels, holdout], formats)

    notices: list[str] = []
    try:
        job = read_job(
            selector, files, targets, drop or (), weight, options, output, notices.append
        )
        new_rows = holdout and read_holdout(selector, holdout, targets, weight, options, notices)
    finally:  # the notices may explain an error
        for notice in notices:
            print_notice(notice)
    try:
        with (
            use_scheduler(scheduler),
            skip_deployment(holdout is None),
            warnings.catch_warnings(action="ignore", category=EmptySelectionWarning),
        ):
            result = job.fit_selector(selector, stability)
            if holdout and stability:  # which fits a clone
                selector.fit(*job.arguments)
    except KeyboardInterrupt:
        if selector.checkpoint:
            print_notice("Interrupted. Run the same command again to resume.")
        else:
            print_notice("Interrupted. With --checkpoint DIR, a run can be resumed.")
        raise Exit(130) from None
    cause = "" if result.history else " None could be tested: see each column's reason."
    fit_notices = result.notices + [f"No column was found to matter.{cause}"] * (
        not result.selected
    )
    result = attrs.evolve(result, notices=notices + result.notices)

    # Callbacks run in reverse order, even after an exception, so a finished fit is never lost.
    with ExitStack() as stack:
        stack.callback(lambda: print_result(result, output_format))
        for notice in reversed(fit_notices):
            stack.callback(print_notice, notice)
        if report:
            from fsframe.reporting.report import write_report

            stack.callback(lambda: write_report(result, report))
        if output:
            stack.callback(job.write_output, result.selected, output)
        if new_rows:
            result = add_holdout_scores(result, selector, new_rows)
