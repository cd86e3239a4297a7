"""Shadow generators: synthetic null columns that resemble the real ones."""

from fsframe_plugins.shadows.conditional import ConditionalPermutation
from fsframe_plugins.shadows.knockoffs import GaussianKnockoffs
from fsframe_plugins.shadows.permutation import PermuteRows, Shuffle
from fsframe_plugins.shadows.rae import Rae

__all__ = ["ConditionalPermutation", "GaussianKnockoffs", "PermuteRows", "Rae", "Shuffle"]
