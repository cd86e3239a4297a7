"""Test results for each column, and a rule's claim about its selection."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import attrs
import numpy as np

from fsframe.data.arrays import Index, Scores
from fsframe.kernels import Array

_BLANKS = {"f": np.nan, "U": ""}


class Pattern(StrEnum):
    """How a column is related to the target.

    Attributes
    ----------
    HIGHER, LOWER
        It rises or falls with the target, or is higher or lower in the class that is named.
    CURVED
        In some other shape.
    LEVELS
        The target differs among its levels.
    MISSINGNESS
        The target differs by whether it is missing.
    INTERACTION
        Together with its partners.
    """

    HIGHER = "higher"
    LOWER = "lower"
    CURVED = "curved"
    LEVELS = "levels"
    MISSINGNESS = "missingness"
    INTERACTION = "interaction"


@attrs.frozen(eq=False, kw_only=True)
class Evidence:
    """The outcome of a test of each column. It holds indices; the result adds the names.

    Attributes
    ----------
    scores
        Finite, and higher is better.
    p_values
        Valid under the data's design, covariates and weights. NaN if a column was not tested.
        A backend's `evidence` must give them.
    effects
        (columns, 3): the signed effect and the ends of its 95% interval, or NaN.
    effects_by_target
        (columns, targets, 3): the same on each of several targets; or with a reference among
        three or more classes, in each of `Hypothesis.compared`; or with a modifier, at each of the
        `values` in the recorded fact `modifier`.
    p_values_by_target
        (columns, targets): the p-value of each of `effects_by_target`, if each was tested.
    effect_unit
        The scale of `effects`, such as "correlation".
    patterns
        The text of a `Pattern`, or "".
    partners
        (columns, k): the other columns of an interaction, whatever the pattern; or -1.
    classes
        The class that the pattern and the effect are of, against the rest or the reference; or
        which of several targets; or -1.
    levels
        Likewise the code of a categorical column's level.
    lags
        How many rows earlier the target is that the column follows; negative if later.
    scopes
        Where the design has several parts, the one that the pattern and the effect are of, such
        as "within subjects".
    n_observed
        The number of rows that the test used, and in which the column is not missing.
    sole_classes
        The only class in which the column is observed, or -1.
    limits
        In a sentence, what was not tested.
    ranking_scores
        If given, they order the columns in place of `scores`, which the result still shows.
    """

    scores: Scores
    p_values: Scores | None = None
    effects: Array | None = None
    effects_by_target: Array | None = None
    p_values_by_target: Array | None = None
    effect_unit: str | None = None
    patterns: Array | None = None
    partners: Index | None = None
    classes: Index | None = None
    levels: Index | None = None
    lags: Index | None = None
    scopes: Array | None = None
    n_observed: Index | None = None
    sole_classes: Index | None = None
    limits: str | None = None
    ranking_scores: Scores | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        """The fields that are set and have an entry for each column."""
        fields = attrs.asdict(self, recurse=False)
        return {k: v for k, v in fields.items() if v is not None and not isinstance(v, str)}

    def with_arrays(self, arrays: Mapping[str, Any]) -> "Evidence":
        """Replace some of `arrays`.

        Parameters
        ----------
        arrays
            By the fields' names.

        Returns
        -------
        Evidence
            A copy.
        """
        return attrs.evolve(self, **arrays)

    def renumbered(self, positions: Index) -> "Evidence":
        """Reindex `partners` into a wider table.

        Parameters
        ----------
        positions
            The positions of these columns in it.

        Returns
        -------
        Evidence
            A copy.
        """
        if self.partners is None:
            return self
        return attrs.evolve(self, partners=np.append(positions, -1)[self.partners])

    def take(self, columns: Index) -> "Evidence":
        """Select some columns.

        Parameters
        ----------
        columns
            Their positions.

        Returns
        -------
        Evidence
            Partners are not renumbered.
        """
        return self.with_arrays({name: values[columns] for name, values in self.arrays.items()})

    def spread_over(self, n_columns: int, tested: Index) -> "Evidence":
        """Embed in a wider table, whose other columns are untested.

        Parameters
        ----------
        n_columns
            Its width.
        tested
            The positions of these columns in it.

        Returns
        -------
        Evidence
            With scores of 0 and blanks for the others. Partners are not renumbered.
        """
        arrays = {}
        for name, values in self.arrays.items():
            blank = 0 if name in ("scores", "lags") else _BLANKS.get(values.dtype.kind, -1)
            arrays[name] = np.full((n_columns, *values.shape[1:]), blank, values.dtype)
            arrays[name][tested] = values
        return self.with_arrays(arrays)


@attrs.frozen
class Claim:
    """A stopping rule's error rate, or its reason for stating none.

    Attributes
    ----------
    fdr
        The false-discovery rate that holds on average over many studies, or None.
    statement
        What the rate means and assumes, or why there is no rate.
    pfer
        The per-family error rate: a bound on the expected number of false selections, or None.
    """

    fdr: float | None
    statement: str
    pfer: float | None = None

    @property
    def is_withheld(self) -> bool:
        """Whether it states no error rate of either kind."""
        return self.fdr is None and self.pfer is None

    def to_dict(self) -> dict[str, Any]:
        """Return the saved form. An unset `pfer` is omitted, so earlier versions can read it."""
        return attrs.asdict(self, filter=lambda field, value: value != field.default)

    @classmethod
    def withheld(cls, reason: str) -> "Claim":
        """Return a claim that states no error rate.

        Parameters
        ----------
        reason
            A clause, such as "the shadows have no guarantee".

        Returns
        -------
        Claim
            Whose `fdr` and `pfer` are None.
        """
        return cls(None, f"No error rate is stated: {reason}.")
