"""The nuisance model: the functions of covariates and strata that a test adjusts for."""

from fsframe_plugins.numerics.nuisance.model import NuisanceModel, NuisanceTerms

__all__ = ["NuisanceModel", "NuisanceTerms"]
