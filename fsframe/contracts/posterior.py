"""Posterior draws of inclusion indicators, and credible sets."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from fsframe.contracts.evidence import Evidence
from fsframe.data.arrays import Index, Mask


@attrs.frozen(eq=False, kw_only=True)
class Posterior:
    """Posterior draws of which columns are in the model.

    Attributes
    ----------
    members
        For each row of `draws`, its columns: one, its copies, or a feature group. Columns that are
        in no draw need no row.
    draws
        (rows, draws): whether it is a driver.
    describe
        `describe(sets, selected)` gives `Evidence` of each column of the sets, as it acts beside
        the selected columns of the other sets. Its `limits` state the explained variation.
    limits
        In a sentence, what was not searched or cannot be resolved.
    """

    members: Sequence[Index]
    draws: Mask
    describe: Callable[[Sequence[Index], Index], Evidence]
    limits: str | None = None

    def among(self, n_columns: int, modelled: Index) -> "Posterior":
        """Reindex into a wider table.

        Parameters
        ----------
        n_columns
            Its width.
        modelled
            The positions of these columns in it.

        Returns
        -------
        Posterior
            With the new positions.
        """
        inverse = np.zeros(n_columns, np.intp)
        inverse[modelled] = np.arange(len(modelled))

        def describe(sets: Sequence[Index], selected: Index) -> Evidence:
            evidence = self.describe([inverse[columns] for columns in sets], inverse[selected])
            return evidence.renumbered(modelled).spread_over(n_columns, modelled)

        members = [modelled[columns] for columns in self.members]
        return attrs.evolve(self, members=members, describe=describe)


@attrs.frozen(eq=False)
class CredibleSet:
    """Columns of which at least one is claimed to be a driver.

    Attributes
    ----------
    columns
        The first is selected, and covers those that are not.
    probability
        That the claim is true.
    """

    columns: Index
    probability: float
