"""Differential expression: linear models of rarefied counts, with fold changes."""
