"""Quantize columns to one byte per entry: one `driver`, and two strategies for the bin edges."""

from fsframe.data.binning.edges import MISSING_BIN, N_BINS
from fsframe.data.binning.equal_frequency import Binner

__all__ = ["MISSING_BIN", "N_BINS", "Binner"]
