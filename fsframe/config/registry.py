"""Find the installed components and recipes by their entry points."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable

import attrs
import pluggy

from fsframe import hooks
from fsframe.contracts.protocols import PROTOCOLS, Slot
from fsframe.errors import PluginError, RecipeError, format_items, suggest_choice

_HOOKS = {
    Slot.REDUNDANCY: "fsframe_redundancy_filters",
    Slot.SHADOWS: "fsframe_shadow_generators",
    Slot.IMPORTANCE: "fsframe_importance_backends",
    Slot.STOP: "fsframe_stopping_rules",
}


@attrs.frozen
class Plugin:
    """A registered class, and the package that offered it."""

    slot: Slot
    name: str
    cls: type
    package: str


@attrs.define
class Registry:
    """Installed plugins. A package that fails to load is skipped entirely, and affects no other."""

    plugins: dict[tuple[Slot, str], Plugin] = attrs.Factory(dict)
    recipes: dict[str, Traversable] = attrs.Factory(dict)
    failures: dict[str, str] = attrs.Factory(dict)

    def add(self, implementation: object, package: str) -> None:
        """Register all that a module or object offers through the hooks."""
        manager = pluggy.PluginManager("fsframe")
        manager.add_hookspecs(hooks)
        manager.register(implementation)
        manager.check_pending()  # or a misspelt hook would be ignored
        offered = [
            Plugin(slot, name, cls, package)
            for slot, hook in _HOOKS.items()
            for classes in getattr(manager.hook, hook)()
            for name, cls in classes.items()
        ]
        for plugin in offered:
            label = f"{plugin.slot} {plugin.name!r}"
            if registered := self.plugins.get((plugin.slot, plugin.name)):
                raise PluginError(f"{label} is already registered by {registered.package}")
            if not issubclass(plugin.cls, protocol := PROTOCOLS[plugin.slot]):
                raise PluginError(f"{label} lacks the method of {protocol.__name__}")
        self.plugins.update({(plugin.slot, plugin.name): plugin for plugin in offered})

    def add_recipes(self, directory: Traversable) -> None:
        """Register every TOML file in a directory under its name."""
        files = {f.name[:-5]: f for f in directory.iterdir() if f.name.endswith(".toml")}
        if duplicates := files.keys() & self.recipes.keys():
            raise PluginError(f"the recipe {format_items(duplicates)} is already registered")
        self.recipes.update(files)

    def find(self, slot: Slot, name: str) -> type:
        if plugin := self.plugins.get((slot, name)):
            return plugin.cls
        hint = suggest_choice(name, (known for kind, known in self.plugins if kind is slot))
        if name in self.recipes and (slot, "selector") in self.plugins:
            hint = f'it is a recipe, so write {{"use": "selector", "recipe": "{name}"}}'
        broken = "".join(
            f" ({package} failed to load: {error})" for package, error in self.failures.items()
        )
        raise RecipeError(f"no {slot} plugin is called {name!r}; {hint}{broken}")

    def find_plugin(self, cls: type) -> Plugin | None:
        return next((plugin for plugin in self.plugins.values() if plugin.cls is cls), None)


@cache
def get_registry() -> Registry:
    """Return the registry of this environment, which is loaded once."""
    registry = Registry()
    for package, point in _list_entry_points("fsframe"):
        with _record_failure(registry, package):
            registry.add(point.load(), package)
    for package, point in _list_entry_points("fsframe.recipes"):
        with _record_failure(registry, package):
            registry.add_recipes(resources.files(point.load()))
    return registry


def _list_entry_points(group: str) -> list[tuple[str, metadata.EntryPoint]]:
    """Sort by package, fsframe first, so that no other package can take a bundled name."""
    entry_points = [
        (f"{point.dist.name} {point.dist.version}" if point.dist else point.name, point)
        for point in metadata.entry_points(group=group)
    ]
    return sorted(entry_points, key=lambda pair: (not pair[0].startswith("fsframe "), pair[0]))


@contextmanager
def _record_failure(registry: Registry, package: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        registry.failures[package] = f"{type(error).__name__}: {error}"
        warnings.warn(f"The plugin package {package} was left out: {error}", stacklevel=1)
