"""Options shared by several commands."""

import csv
import functools
import inspect
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option
from typer.core import TyperCommand

from fsframe.errors import InputError, RecipeError
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.study import Study

Command = Callable[..., None]


class StrictCommand(TyperCommand):
    """A command that rejects repeated single-valued options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(order).items():
            is_repeatable = option.multiple or getattr(option, "count", False)
            is_switch = getattr(option, "is_flag", False) and not {*option.secondary_opts} & {*args}
            if count > 1 and not (is_repeatable or is_switch):
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{flag} is given {count} times; give it once")
        settings = values.get("settings") or ()
        path_counts = Counter(path for setting in settings for path in parse_overrides([setting]))
        for path in (path for path, count in path_counts.items() if count > 1):
            raise InputError(f"--set: {path.replace('__', '.')} is given more than once")
        return super().parse_args(ctx, args)


def _make_option(
    panel: str, value_type: Any, metavar: str | None, help: str, *flags: str, **limits: Any
) -> Any:
    option = Option(*flags, help=help, metavar=metavar, rich_help_panel=panel, **limits)
    return Annotated[value_type, option]


_make_file_option = functools.partial(_make_option, "Reading the file")
_make_study_option = functools.partial(_make_option, "Study design")


Event = Annotated[str | None, Option(metavar="COL", help="Event indicator for a time target.")]
Positive = Annotated[
    str | None, Option(metavar="LEVEL", help="The positive class, or the event's level.")
]
Task = Annotated[
    Literal["auto", "classification", "regression", "ordinal", "survival", "several"] | None,
    Option(help="The kind of target."),
]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Ignore a column; repeatable.")]
Keep = Annotated[list[str] | None, Option(metavar="COL", help="Always keep a column; repeatable.")]
Seed = Annotated[int | None, Option(metavar="N", min=0, help="Default: the recipe's, or else 0.")]
Schema = Annotated[Path | None, Option(metavar="FILE", help="A pandera schema, as YAML or JSON.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write an HTML report.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="PATH=VALUE", help="Change the recipe, as in stop.fdr=0.05."),
]
Verbose = Annotated[
    int, Option("--verbose", "-v", count=True, help="Always show progress; twice, log every event.")
]

_FILE_OPTIONS = {
    "delimiter": _make_file_option(str | None, "CHAR", "Default: detected."),
    "quote": _make_file_option(str | None, "CHAR|none", 'By default ".'),
    "encoding": _make_file_option(str | None, "NAME", "If it is not UTF-8."),
    "skip_rows": _make_file_option(int | None, "N", "Lines above the header.", min=0),
    "header": _make_file_option(
        bool | None, None, "Without one, columns are 1, 2, 3…", "--header/--no-header"
    ),
    "header_rows": _make_file_option(int | None, "N", "Header rows; the first has names.", min=1),
    "skip_footer": _make_file_option(int | None, "N", "Trailing lines to skip.", min=0),
    "sheet": _make_file_option(str | None, "NAME", "If a workbook has several."),
    "member": _make_file_option(str | None, "NAME", "If a zip has several files."),
    "layer": _make_file_option(str | None, "NAME", "The AnnData layer. Default: X."),
    "decimal": _make_file_option(Literal[".", ","] | None, None, "The decimal mark."),
    "date_format": _make_file_option(str | None, "FORMAT", "Such as %d/%m/%Y."),
    "missing": _make_file_option(list[str] | None, "WORD", "Another missing-value token."),
    "text": _make_file_option(list[str] | None, "COL", "Read it as categories."),
    "rename_duplicates": _make_file_option(
        bool, None, "Number repeated column names.", "--rename-duplicates"
    ),
    "transpose": _make_file_option(bool, None, "Features are rows, such as genes.", "--transpose"),
    "labels": _make_file_option(Path | None, "FILE", "Read the target from this file."),
    "id": _make_file_option(str | None, "COL", "The column of sample ids."),
}

_STUDY_OPTIONS = {
    "group_by": _make_study_option(str | None, "COL", "The subject that each row belongs to."),
    "stratify_by": _make_study_option(list[str] | None, "COL", "Batch, site or month; repeatable."),
    "order_by": _make_study_option(str | None, "COL", "The time of each row."),
    "adjust_for": _make_study_option(list[str] | None, "COL", "A covariate; repeatable."),
    "gap": _make_study_option(
        str | None, "N|DURATION", "Times between training and test rows, such as 1 or 28D."
    ),
    "infer_design": _make_study_option(bool, None, "Count duplicate rows once."),
}


def _add_flags(parameter: str, cls: type, flags: dict[str, Any], command: Command) -> Command:
    """Wrap `command` to build its `parameter`, an instance of `cls`, from one flag per field."""
    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
    make_parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    for name, annotation in flags.items():
        default = None if (value := getattr(cls(), name)) == () else value
        parameters.append(make_parameter(name, annotation=annotation, default=default))

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        fields = {name: value for name in flags if (value := arguments.pop(name)) is not None}
        command(**arguments, **{parameter: cls(**fields)})

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command


add_file_options = functools.partial(_add_flags, "options", FileOptions, _FILE_OPTIONS)
add_study_options = functools.partial(_add_flags, "study", Study, _STUDY_OPTIONS)


def parse_groups(groups: Iterable[str]) -> dict[str, list[str]]:
    """Parse NAME=COL,COL pairs. The columns are a CSV row, and a repeated NAME is extended."""
    parsed: dict[str, list[str]] = {}
    for group in groups:
        name, _, columns = (part.strip() for part in group.partition("="))
        if not (name and columns):
            raise InputError(f"--feature-group: expected NAME=COL,COL, got {group!r}")
        for row in csv.reader(columns.splitlines(), skipinitialspace=True):
            parsed.setdefault(name, []).extend(row)
    return parsed


def parse_overrides(settings: Iterable[str]) -> dict[str, Any]:
    """Parse PATH=VALUE pairs into `set_params` arguments. VALUE is TOML, or else a string."""
    overrides = {}
    for setting in settings:
        path, equals, value = setting.partition("=")
        if not equals:
            raise RecipeError(f"--set: expected PATH=VALUE, such as stop.k=5, got {setting!r}")
        try:
            value = {"True": "true", "False": "false"}.get(value, value)
            parsed = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            parsed = None if value == "None" else value.strip()
        overrides[path.strip().replace(".", "__").removesuffix("__use")] = parsed
    return overrides
