"""Shadows that permute the rows of real columns, within the study design."""

import numpy as np

from fsframe import Component, Context, Data, Guarantee, Result, Sampler, Table, component


@component
class Shuffle(Component):
    """Permute each column independently, as Boruta does.

    The shadows are exchangeable with noise columns that are independent of each other.

    References
    ----------
    Kursa and Rudnicki (2010), "Feature selection with the Boruta package", Journal of Statistical
    Software 36(11).
    """

    guarantee = Guarantee.EXCHANGEABLE

    def methods_sentence(self, data: Data, result: Result) -> str:
        return "Shadows were copies of the columns, permuted independently within the design."

    def prepare(self, table: Table, context: Context) -> Sampler:
        return lambda columns, draw: table.take(columns).shuffle(context.seed(draw), columns)


@component
class PermuteRows(Component):
    """Permute the rows of all columns jointly, which preserves their correlations."""

    guarantee = Guarantee.EXCHANGEABLE

    def methods_sentence(self, data: Data, result: Result) -> str:
        return "Shadows were copies of the whole table, with rows permuted within the design."

    def prepare(self, table: Table, context: Context) -> Sampler:
        seed = context.seed("rows")
        return lambda columns, draw: table.take(columns).shuffle(seed, np.array([draw]))
