"""CSV output that is safe from formula injection."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def format_safe_csv(frame: "pd.DataFrame") -> str:
    """Return CSV in which text such as =1+1 is escaped with a leading apostrophe."""

    def escape_formula(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith((*"=+-@\t\r",)) else cell

    escaped = {n: frame[n].map(escape_formula) for n in frame.columns if frame[n].dtype.kind == "O"}
    return frame.assign(**escaped).to_csv(index=False, lineterminator="\n")
