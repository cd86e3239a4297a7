"""Stopping rules: what evidence to gather, which columns to keep, and when to stop."""

from fsframe_plugins.stopping.backward import BackwardAccuracy
from fsframe_plugins.stopping.benjamini_hochberg import BenjaminiHochberg
from fsframe_plugins.stopping.best_shadow import BestShadow
from fsframe_plugins.stopping.best_size import BestSize
from fsframe_plugins.stopping.boruta import Boruta
from fsframe_plugins.stopping.credible_sets import CredibleSets
from fsframe_plugins.stopping.igis import Igis
from fsframe_plugins.stopping.information import Abb, EnoughInformation, Ifn
from fsframe_plugins.stopping.keep_all import KeepAll
from fsframe_plugins.stopping.knockoff import KnockoffPlus
from fsframe_plugins.stopping.merit import BestFirst, GroupSearch, MeritFall, MeritForward
from fsframe_plugins.stopping.prune import Prune
from fsframe_plugins.stopping.ranking import TopK, TopShare
from fsframe_plugins.stopping.sample_overlap import BestPrefix, SampleOverlap
from fsframe_plugins.stopping.sequential import Sequential
from fsframe_plugins.stopping.stability import StabilitySelection
from fsframe_plugins.stopping.target_decoy import TargetDecoy
from fsframe_plugins.stopping.tournament import Tournament

__all__ = [
    "Abb",
    "BackwardAccuracy",
    "BenjaminiHochberg",
    "BestFirst",
    "BestPrefix",
    "BestShadow",
    "BestSize",
    "Boruta",
    "CredibleSets",
    "EnoughInformation",
    "GroupSearch",
    "Ifn",
    "Igis",
    "KeepAll",
    "KnockoffPlus",
    "MeritFall",
    "MeritForward",
    "Prune",
    "SampleOverlap",
    "Sequential",
    "StabilitySelection",
    "TargetDecoy",
    "TopK",
    "TopShare",
    "Tournament",
]
