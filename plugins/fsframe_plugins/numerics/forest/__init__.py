"""A histogram-based random forest, grown in batches to compute feature importance."""

from fsframe_plugins.numerics.forest.trees import ForestBuilder, TreeBatch, TreeScores

__all__ = ["ForestBuilder", "TreeBatch", "TreeScores"]
