"""Importance backends: one score for each column."""

from fsframe_plugins.importance.boosters import LightGBM, XGBoost
from fsframe_plugins.importance.clearness import Clearness
from fsframe_plugins.importance.combining import Blend, Halving
from fsframe_plugins.importance.counts.component import Counts
from fsframe_plugins.importance.dependence import MicWithLabel, SuWithLabel
from fsframe_plugins.importance.elastic_net import ElasticNet
from fsframe_plugins.importance.estimator import Estimator
from fsframe_plugins.importance.forest import Forest
from fsframe_plugins.importance.gradient_boosting import Booster
from fsframe_plugins.importance.greedy import Greedy
from fsframe_plugins.importance.lasso import Lasso
from fsframe_plugins.importance.neighbours import Neighbours
from fsframe_plugins.importance.relief import Relief, ReliefF
from fsframe_plugins.importance.score_tests.component import Screen
from fsframe_plugins.importance.shap_values import Shap
from fsframe_plugins.importance.spike_slab.component import SpikeSlab
from fsframe_plugins.importance.vip import Vip
from fsframe_plugins.importance.weighted_noise import WeightedNoise

__all__ = [
    "Blend",
    "Booster",
    "Clearness",
    "Counts",
    "ElasticNet",
    "Estimator",
    "Forest",
    "Greedy",
    "Halving",
    "Lasso",
    "LightGBM",
    "MicWithLabel",
    "Neighbours",
    "Relief",
    "ReliefF",
    "Screen",
    "Shap",
    "SpikeSlab",
    "SuWithLabel",
    "Vip",
    "WeightedNoise",
    "XGBoost",
]
