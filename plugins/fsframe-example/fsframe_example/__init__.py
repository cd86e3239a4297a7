"""The entry point: hooks that give each component its name."""

from fsframe import hookimpl
from fsframe_example.components import CircularShift, NearDuplicates, RankCorrelation, StableWins


@hookimpl
def fsframe_shadow_generators() -> dict[str, type]:
    return {"circular_shift": CircularShift}


@hookimpl
def fsframe_importance_backends() -> dict[str, type]:
    return {"rank_correlation": RankCorrelation}


@hookimpl
def fsframe_redundancy_filters() -> dict[str, type]:
    return {"near_duplicates": NearDuplicates}


@hookimpl
def fsframe_stopping_rules() -> dict[str, type]:
    return {"stable_wins": StableWins}
