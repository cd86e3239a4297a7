"""The study design as the user declares it. The CLI imports this: no numerical imports here."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import attrs

_MULTI_COLUMN_ROLES = ("stratify_by", "adjust_for")
COVARIATE_ROLES = ("adjust_for", "interact_with")  # their columns stay in the table
_SETTINGS = ("cv", "gap", "infer_design")  # the fields that name no column


@attrs.frozen(kw_only=True)
class Study:
    """The columns that describe the rows, and the user's folds. `Design` holds them once read.

    Each field is a parameter of `Selector`, where the default means that it was not given.
    """

    group_by: Hashable = None
    stratify_by: Any = None
    order_by: Hashable = None
    adjust_for: Any = None
    interact_with: Hashable = None
    infer_design: bool = True
    cv: Any = None
    gap: Any = None

    @classmethod
    def from_selector(cls, selector: object) -> "Study":
        """Read the fields from the parameters of `selector`."""
        return cls(**{name: getattr(selector, name) for name in attrs.fields_dict(cls)})

    @property
    def specified_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as `set_params` takes them."""
        fields = attrs.asdict(self, recurse=False)
        unset = [name for name in _MULTI_COLUMN_ROLES if not as_column_list(fields[name])]
        unset += ["infer_design"] if self.infer_design is True else []
        return {k: v for k, v in fields.items() if v is not None and k not in unset}

    @property
    def roles(self) -> dict[str, Any]:
        """The specified fields that name columns."""
        return {k: v for k, v in self.specified_fields.items() if k not in _SETTINGS}

    @property
    def columns(self) -> list[tuple[str, Hashable]]:
        """All (role, column) pairs."""
        return [
            (role, column)
            for role, columns in self.roles.items()
            for column in (as_column_list(columns) if role in _MULTI_COLUMN_ROLES else [columns])
        ]

    def rename_columns(self, rename: Callable[[Any, str], Hashable]) -> "Study":
        """Return a copy with each column replaced by `rename(column, role)`."""
        roles: dict[str, Any] = {}
        for role, column in self.columns:
            name = rename(column, role)
            roles[role] = (*roles.get(role, ()), name) if role in _MULTI_COLUMN_ROLES else name
        return attrs.evolve(self, **roles)

    def fill_roles_from(self, other: "Study") -> "Study":
        """Return a copy with `gap` and the roles but covariates from `other`, where unset."""
        design = {role: name for role, name in other.roles.items() if role not in COVARIATE_ROLES}
        gap = other.gap if self.gap is None else self.gap
        return attrs.evolve(self, **(design | self.roles), gap=gap)


def as_column_list(columns: Any) -> list[Any]:
    """Return a parameter that takes None, one column or several, such as `keep`, as a list."""
    if isinstance(columns, Iterable) and not isinstance(columns, str | bytes):
        return list(columns)
    return [] if columns is None else [columns]
