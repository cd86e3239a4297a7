"""Match user-supplied column names, and deduplicate a file's."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import count

from fsframe.errors import InputError, format_items, suggest_choice


def find_column(name: str, names: Collection[str], flag: str) -> str:
    """Return the one column that matches `name`; errors cite `flag`."""
    if len(matches := match_names(name, names)) > 1:
        raise InputError(f"{flag}: {name!r} could be any of {format_items(matches)}")
    if not matches:
        hint = suggest_choice(name, names)
        if not get_close_matches(name.lower(), map(str.lower, names), n=1):
            hint += " (if these are not the header, see --no-header, --skip-rows and --transpose)"
        raise InputError(f"{flag}: no column is called {name!r}; {hint}")
    return matches[0]


def match_names(name: str, names: Collection[str]) -> list[str]:
    """Return `[name]` if present, else the names that differ only in case and whitespace."""
    return [name] if name in names else [n for n in names if _fold_name(n) == _fold_name(name)]


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def deduplicate_names(names: Sequence[str], rename: bool) -> list[str]:
    """Reject duplicate names, or if `rename`, append a number that no column has yet."""
    counters = {name: count(2) for name, n in Counter(names).items() if n > 1}
    if counters and not rename:
        raise InputError(
            f"column names must differ; repeated: {format_items(counters)}. "
            "Give --rename-duplicates to number them"
        )
    existing, unique = set(names), dict[str, None]()
    for name in names:
        if name in unique:
            name = next(new for k in counters[name] if (new := f"{name} ({k})") not in existing)
        unique[name] = None
    return list(unique)
