"""Exception and warning classes, and formatting for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class FsframeError(ValueError):
    """Base class of the errors that the user can correct; the message names the cause."""


class InputError(FsframeError):
    """The table, the target or a file is invalid."""


class SourceError(InputError):
    """An input error whose message starts with the name of its file or partition."""


class AmbiguityError(InputError):
    """A column has two valid interpretations. `args` holds the ambiguity and its resolution."""


class RecipeError(FsframeError):
    """A name, a parameter or a combination of components is invalid."""


class LimitError(FsframeError):
    """An operation would exceed the available memory or time; the message gives a remedy."""


class PluginError(FsframeError):
    """A component violated its contract."""


class EmptySelectionWarning(UserWarning):
    """No feature was selected."""


def format_items(items: Iterable[object], max_items: int = 8) -> str:
    """Join the reprs of up to `max_items` items, with an ellipsis if there are more."""
    reprs = [repr(item) for item in islice(items, max_items + 1)]
    return ", ".join(reprs[:max_items]) + (", …" if len(reprs) > max_items else "")


def suggest_choice(name: object, choices: Iterable[object]) -> str:
    """Suggest the choice closest to `name`, or else list the choices."""
    by_name = {str(choice).lower(): choice for choice in choices}
    if nearest := get_close_matches(str(name).lower(), by_name, n=1):
        return f"did you mean {by_name[nearest[0]]!r}?"
    return f"choose from {format_items(by_name.values(), 20)}" if by_name else "there are none"
