"""Write plugins/reference.md from the bundled plugins' docstrings: python docs/reference.py."""

import inspect
from pathlib import Path

from griffe import Docstring

from fsframe import Slot
from fsframe.config.registry import get_registry
from fsframe.estimators.models import inspect_parameters

PAGE = Path(__file__).parent / "plugins" / "reference.md"
INTRODUCTION = """\
# Plugin reference

`python docs/reference.py` writes this page from the docstrings. `fsframe plugins` lists the same
plugins, and those of other packages. The classes are in `fsframe_plugins.redundancy`, `.shadows`,
`.importance` and `.stopping`. The filter `selector` is `Selector` itself."""


def render_page():
    blocks, plugins = [INTRODUCTION], get_registry().plugins.values()
    for slot in Slot:
        blocks.append(f"## {slot}")
        for plugin in sorted(plugins, key=lambda plugin: plugin.name):
            if plugin.slot is slot and plugin.cls.__module__.startswith("fsframe_plugins"):
                blocks += [f"### `{plugin.name}`", *render_class(plugin.cls)]
    return "\n\n".join(blocks) + "\n"


def render_class(cls):
    defaults = ", ".join(f"{name}={p.default!r}" for name, p in inspect_parameters(cls).items())
    yield f"`{cls.__name__}({defaults})`"
    for section in Docstring(inspect.getdoc(cls)).parse("numpy", warnings=False):
        if section.kind == "text":
            yield section.value
        elif section.kind == "parameters":
            names = {}  # the parameters of one entry share its description
            for entry in section.value:
                names.setdefault(" ".join(entry.description.split()), []).append(f"`{entry.name}`")
            yield "\n".join(f"- {', '.join(group)}: {text}" for text, group in names.items())
        elif section.kind == "admonition":
            yield f"{section.title}: {' '.join(section.value.contents.split())}"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
