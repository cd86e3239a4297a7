"""Bayesian spike-and-slab regression on linear, smooth, categorical and interaction terms."""
