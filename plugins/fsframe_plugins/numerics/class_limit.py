"""Size limit for models that store one value per class for every row or node."""

from fsframe import Data, LimitError


def check_class_limit(data: Data, model_name: str, max_size: int = 20_000_000) -> None:
    """Raise `LimitError` if rows × classes exceeds `max_size`."""
    if (n_rows := data.table.n_rows) * data.n_classes > max_size:
        raise LimitError(
            f"{model_name} takes up to {max_size // data.n_classes:,} rows of {data.n_classes:,} "
            f"classes, not {n_rows:,}. Lower max_rows, merge classes, or use the recipe 'mrmr'"
        )
