"""Remove duplicate rows, which would count as independent observations."""

import attrs
import numpy as np

from fsframe import Data


def drop_duplicate_rows(data: Data) -> Data:
    """Keep the first row of each group, if the design's groups are duplicate rows."""
    design = data.table.design
    if not design.copies or design.groups is None:
        return data
    distinct = data.take_rows(np.sort(np.unique(design.groups, return_index=True)[1]))
    return distinct.under(attrs.evolve(distinct.table.design, groups=None))
