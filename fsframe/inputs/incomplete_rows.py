"""Rows that lack a covariate or a stratum. Imputing one would leave those rows confounded."""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy import sparse

from fsframe.data.arrays import Mask
from fsframe.errors import InputError
from fsframe.inputs.columns import Columns
from fsframe.inputs.study import COVARIATE_ROLES, Study

ADJUSTED_ROLES = ("stratify_by", *COVARIATE_ROLES)
_HINT = "To keep such rows, fill in a value or a level such as 'unknown'."


def mark_missing_values(columns: Columns, study: Study) -> dict[Hashable, Mask]:
    """Return the rows that each covariate and each column of `stratify_by` lacks."""
    masks = {}
    for role, name in study.columns:
        if role in ADJUSTED_ROLES:
            codes = columns.matrix[:, [position := columns.find_index(name, role)]]
            is_missing = np.isnan(codes.toarray() if sparse.issparse(codes) else codes).ravel()
            if position in columns.unusable:  # its values have no codes
                is_missing = columns.get_original(position).isna().to_numpy()
            masks[columns.names[position]] = is_missing
    return masks


def describe_incomplete_rows(
    counts: Mapping[Hashable, int], n_incomplete: int, n_rows: int
) -> list[str]:
    """Return the notice, if any row is incomplete. Raise `InputError` if over half are."""
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    listing = ", ".join(f"{name!r} is missing in {count}" for name, count in ordered if count)
    subject = f"{n_incomplete} of {n_rows} rows lack a covariate or a stratum"
    if 2 * n_incomplete > n_rows:
        raise InputError(f"{subject}, which is over half: {listing}. {_HINT}")
    return [f"{subject}, and are left out: {listing}. {_HINT}"] if n_incomplete else []
