"""Upgrade recipes of earlier releases on load."""

from typing import Any

_REMOVED_PARAMETERS = {"screen": {"n_passes"}}  # none of them had an effect


def migrate_recipe(value: Any) -> Any:
    """Return parsed TOML without removed parameters, at any depth."""
    if isinstance(value, list):
        return [migrate_recipe(item) for item in value]
    if not isinstance(value, dict):
        return value
    removed = _REMOVED_PARAMETERS.get(str(value.get("use")), ())
    return {key: migrate_recipe(item) for key, item in value.items() if key not in removed}
