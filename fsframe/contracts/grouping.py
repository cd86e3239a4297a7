"""A filter's output with its reasons and figures."""

from collections.abc import Mapping

import attrs

from fsframe.data.arrays import Index
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class Grouping:
    """What `ExplainingFilter.explain_groups` returns. Columns are positions in its `data`.

    Attributes
    ----------
    cover
        What `group` returns. For each column: itself to keep it, the column that covers it, or -1.
    reasons
        Why a column is dropped. Those of kept columns are ignored.
    details
        More columns for the result table, each with a number or text for every column. NaN and ""
        mean no value. A later filter's or the rule's detail of the same name takes precedence.
    """

    cover: Index
    reasons: Mapping[int, str] = attrs.Factory(dict)
    details: Mapping[str, Array] = attrs.Factory(dict)
