"""fsframe plugins"""

import inspect
import warnings

from fsframe.cli.console import print_notice, print_table


def plugins() -> None:
    """List the installed components, with their parameters and the package they came from."""
    from fsframe.config.registry import get_registry
    from fsframe.estimators.models import inspect_parameters

    with warnings.catch_warnings(action="ignore"):
        registry = get_registry()
    rows = []
    for plugin in sorted(registry.plugins.values(), key=lambda plugin: (plugin.slot, plugin.name)):
        summary = (inspect.getdoc(plugin.cls) or "").partition("\n")[0]
        defaults = (
            name if p.default is p.empty else f"{name}={p.default!r}"
            for name, p in inspect_parameters(plugin.cls).items()
        )
        rows.append([plugin.slot, plugin.name, summary, "\n".join(defaults), plugin.package])
    print_table(["slot", "name", "what it does", "parameters", "package"], rows)
    for package, cause in registry.failures.items():
        print_notice(f"{package} failed to load: {cause}")
