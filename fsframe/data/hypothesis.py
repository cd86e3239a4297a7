"""What the test of each feature is about, beyond plain association with the target."""

import attrs
import numpy as np

from fsframe.data.arrays import Index


@attrs.frozen(kw_only=True)
class Hypothesis:
    """The selector's `reference`, `interact_with`, `effect_scale` and `min_effect`, as indices.

    Attributes
    ----------
    reference
        The code of the class that the others are compared with, or None.
    compared
        With `reference`, the codes of the classes that are compared with it.
    modifier
        The index of the column `interact_with`, which is also one of `Data.covariates`; or None.
    is_raw
        Whether effects are in the feature's own units.
    min_effect
        The null hypothesis is that the effect's absolute value is at most this.
    """

    reference: int | None = None
    compared: tuple[int, ...] = ()
    modifier: int | None = None
    is_raw: bool = False
    min_effect: float = 0.0

    @property
    def options(self) -> list[str]:
        """The names of the selector's parameters that differ from their defaults."""
        is_set = {
            "reference": self.reference is not None,
            "interact_with": self.modifier is not None,
            "effect_scale": self.is_raw,
            "min_effect": self.min_effect > 0,
        }
        return [name for name in is_set if is_set[name]]

    def take(self, columns: Index) -> "Hypothesis":
        """Reindex `modifier` into a selection of columns.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        Hypothesis
            Without a modifier if `columns` lacks it.
        """
        if self.modifier is None:
            return self
        matches = np.flatnonzero(np.asarray(columns) == self.modifier)
        return attrs.evolve(self, modifier=int(matches[0]) if len(matches) else None)
