"""Figures of a result or a comparison. Each draws on `ax`, or on new axes, and returns it."""

from fsframe.reporting.figures.columns import column
from fsframe.reporting.figures.comparisons import boxes, calibration, intervals, roc, tradeoff
from fsframe.reporting.figures.contributions import contributions
from fsframe.reporting.figures.evidence import effects, p_values, volcano
from fsframe.reporting.figures.explanation import explanation
from fsframe.reporting.figures.ranks import critical_difference
from fsframe.reporting.figures.scores import curve, groups, history, importance
from fsframe.reporting.figures.sets import sets

__all__ = [
    "boxes",
    "calibration",
    "column",
    "contributions",
    "critical_difference",
    "curve",
    "effects",
    "explanation",
    "groups",
    "history",
    "importance",
    "intervals",
    "p_values",
    "roc",
    "sets",
    "tradeoff",
    "volcano",
]
