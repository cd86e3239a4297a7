"""From a selector's parameters to the engine's plan, and to a recipe."""

from collections.abc import Collection, Mapping
from typing import Any

import tomli_w

from fsframe.config.recipe_files import RECIPE_FORMAT
from fsframe.config.specs import build_component, to_recipe_value
from fsframe.contracts.components import get_declaration
from fsframe.contracts.protocols import Slot
from fsframe.engine.plan import Plan

DEFAULT_RULE = "tournament"
"""The stopping rule of a selector that names none. The rule names the other components."""


def assemble_plan(params: Mapping[str, Any]) -> Plan:
    """Build each slot's component; a slot left None takes the stopping rule's default."""
    stop = build_component(
        Slot.STOP, DEFAULT_RULE if params["stop"] is None else params["stop"], "stop"
    )
    user_specs = {slot.value: params[slot] for slot in Slot if params[slot] is not None}
    specs = {**get_declaration(stop, "defaults"), **user_specs, "stop": stop}
    return Plan(**{slot: build_component(Slot(slot), spec, slot) for slot, spec in specs.items()})


def list_unused_slots(plan: Plan, call_log: Collection[str]) -> list[Slot]:
    """Return the slots that were never called, and hold anything but the rule's default."""
    defaults = get_declaration(plan.stop, "defaults")

    def is_default(slot: Slot) -> bool:
        default = build_component(slot, defaults[slot], slot) if slot in defaults else None
        return repr(getattr(plan, slot)) == repr(default)

    return [slot for slot in Slot if slot not in call_log and not is_default(slot)]


def write_recipe(params: Mapping[str, Any], plan: Plan) -> str:
    """Return the TOML of a selector with these parameters and plan, including all defaults."""
    settings = {key: value for key, value in params.items() if key not in tuple(Slot)}
    slots = {slot.value: getattr(plan, slot) for slot in Slot}
    tables = {k: to_recipe_value(v, k) for k, v in (settings | slots).items() if v is not None}
    return tomli_w.dumps({"format": RECIPE_FORMAT, **tables})
