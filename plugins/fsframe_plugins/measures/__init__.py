"""Measures of dependence between columns."""

from fsframe_plugins.measures.coefficient import mic, mic_matrix

__all__ = ["mic", "mic_matrix"]
