"""fsframe recipes"""

import tomllib
from typing import Annotated

from typer import Argument

from fsframe.cli.console import print_table


def recipes(
    name: Annotated[str | None, Argument(help="Print this recipe, with every default.")] = None,
) -> None:
    """List the installed recipes, or print one as TOML."""
    from fsframe.config.recipe_files import read_recipe_text
    from fsframe.config.registry import get_registry
    from fsframe.selection.recipes import recipe

    if name is not None:
        print(recipe(name).to_recipe(), end="")
        return
    rows = []
    for recipe_name in sorted(get_registry().recipes):
        try:
            description = tomllib.loads(read_recipe_text(recipe_name)).get("description", "")
        except tomllib.TOMLDecodeError as error:
            description = f"Cannot be read: {error}"
        rows.append([recipe_name, description])
    print_table(["recipe", "what it does"], rows)
