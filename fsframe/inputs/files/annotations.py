"""Turn the row annotations that the user names, such as AnnData's `obs`, into columns."""

from collections.abc import Iterable

from fsframe.errors import InputError
from fsframe.inputs.files.names import match_names
from fsframe.inputs.files.sheet import Sheet

OBS_PREFIX, VAR_PREFIX = "obs:", "var:"
"""Qualify a name that is both an annotation and a variable."""


def add_annotations(
    sheet: Sheet, requested_names: Iterable[str], label_names: Iterable[str] = ()
) -> Sheet:
    """Append each requested annotation. A qualified name becomes the name of its column.

    `label_names` are the columns joined from --labels, which take priority over annotations.
    """
    if (annotations := sheet.annotations) is None:
        return sheet
    requested_names = list(dict.fromkeys(requested_names))
    variable_names = set(sheet.names) - {sheet.id, *label_names}
    shared_names = variable_names.intersection(annotations.column_names)
    for requested in requested_names:
        matches = match_names(requested, [*sheet.names, *annotations.column_names])
        for name in filter(shared_names.__contains__, matches):
            raise InputError(
                f"{name!r} is both a row annotation (obs) and a variable (var); "
                f"write {OBS_PREFIX + name!r} or {VAR_PREFIX + name!r}"
            )
        for name in matches:
            if name not in sheet.names:
                sheet = sheet.with_column(name, annotations[name], typed=sheet.typed)
    for name in sorted(shared_names):
        if OBS_PREFIX + name in requested_names:
            sheet = sheet.with_column(OBS_PREFIX + name, annotations[name], typed=sheet.typed)
        if VAR_PREFIX + name in requested_names:
            sheet = sheet.rename_columns([VAR_PREFIX + n if n == name else n for n in sheet.names])
    return sheet
