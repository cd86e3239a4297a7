"""Redundancy filters: they remove columns once, before the first round."""

from fsframe_plugins.redundancy.chain import Chain
from fsframe_plugins.redundancy.correlation import Correlation
from fsframe_plugins.redundancy.drift import Drift
from fsframe_plugins.redundancy.markov_blanket import Fcbf, MarkovBlanket
from fsframe_plugins.redundancy.quality import Quality
from fsframe_plugins.redundancy.vif import Vif
from fsframe_plugins.redundancy.vote import Vote

__all__ = ["Chain", "Correlation", "Drift", "Fcbf", "MarkovBlanket", "Quality", "Vif", "Vote"]
