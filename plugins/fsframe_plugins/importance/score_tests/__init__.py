"""Univariate and interaction score tests under the study design."""
