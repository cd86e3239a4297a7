"""What the filters' reasons share."""

from fsframe import Table


def get_column_names(table: Table) -> list[str]:
    """Return the input's name of each column, or its position if the table is generated."""
    origin = table.origin
    return [*map(str, range(table.n_columns) if origin is None else origin.names)]


def format_above(value: float, threshold: float) -> str:
    """Format `value` with three significant digits, or as many as show it above `threshold`."""
    rounded = (float(f"{value:.{n_digits}g}") for n_digits in range(3, 18))
    return f"{next((number for number in rounded if number > threshold), value):.15g}"
