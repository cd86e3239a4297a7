"""The four hooks. Each takes no argument and returns a mapping of names to classes."""

from collections.abc import Mapping

import pluggy

hookspec = pluggy.HookspecMarker("fsframe")
hookimpl = pluggy.HookimplMarker("fsframe")


@hookspec
def fsframe_shadow_generators() -> Mapping[str, type] | None:
    """Register classes for the `shadows` slot; see `ShadowGenerator`."""


@hookspec
def fsframe_importance_backends() -> Mapping[str, type] | None:
    """Register classes for the `importance` slot; see `ImportanceBackend`."""


@hookspec
def fsframe_redundancy_filters() -> Mapping[str, type] | None:
    """Register classes for the `redundancy` slot; see `RedundancyFilter`."""


@hookspec
def fsframe_stopping_rules() -> Mapping[str, type] | None:
    """Register classes for the `stop` slot; see `StoppingRule`."""
