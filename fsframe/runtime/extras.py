"""Optional dependencies."""

from importlib.util import find_spec

from fsframe.errors import RecipeError


def require(library: str) -> None:
    """Raise `RecipeError`, with the installation command, if `library` is not installed.

    Parameters
    ----------
    library
        The import name, which is also the name of fsframe's extra.
    """
    if find_spec(library) is None:
        raise RecipeError(
            f"{library} is not installed. Run `pip install {library}`, or install fsframe with the "
            f"extra: `pip install '.[{library}]'` in its source directory"
        )
