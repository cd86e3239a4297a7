"""Feature groups: columns that are selected or dropped together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fsframe.data.arrays import Mask
from fsframe.errors import InputError
from fsframe.inputs.columns import Columns
from fsframe.inputs.study import as_column_list
from fsframe.kernels import Array


def read_feature_groups(spec: Any, columns: Columns, roles: Mapping[int, str]) -> Array | None:
    """Return each column's group name, or "". `roles` maps design columns to their roles."""
    if spec is None:
        return None
    if not isinstance(spec, Mapping) or not all(isinstance(name, str) and name for name in spec):
        raise InputError(
            'feature_groups: expected names with their columns, as in {"education": ["a", "b"]}'
        )
    groups = [""] * len(columns.names)
    for name, members in spec.items():
        parameter = f"feature_groups[{name!r}]"
        if not (positions := [columns.find_index(m, parameter) for m in as_column_list(members)]):
            raise InputError(f"{parameter}: it has no column")
        for j in positions:
            if j in roles:
                raise InputError(f"{parameter}: {columns.names[j]!r} is given as {roles[j]}")
            if groups[j] not in ("", name):
                raise InputError(f"{parameter}: {columns.names[j]!r} is also in {groups[j]!r}")
            groups[j] = name
    return np.array(groups) if spec else None


def expand_to_groups(marked: Mask, groups: Array | None) -> Mask:
    """Return `marked`, extended to all columns that share a group with a marked one."""
    if groups is None:
        return marked
    return np.asarray(marked | ((groups != "") & np.isin(groups, groups[marked])))
