"""Format counts, lists, numbers and labels."""

from collections.abc import Sequence


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def join_items(items: Sequence[object], conjunction: str = "and", max_items: int = 12) -> str:
    """Return "a, b and c". Items after `max_items` are only counted."""
    *first, last = map(str, items)
    if len(first) > max_items:
        first, last = first[:max_items], f"{len(items) - max_items} more"
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def format_class_label(label: str) -> str:
    """Prefix a numeric label, which would otherwise read as a count."""
    return f"class {label}" if label.lstrip("-")[:1].isdigit() else label


def format_number(value: float) -> str:
    """Format a rounded value in full. The thousands separator starts at 10,000, to spare years."""
    return f"{value:{',' * (abs(float(value)) >= 10_000)}.10g}".replace("-", "−")


def format_probability(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"
