"""Compare the selections of two results."""

from typing import Any

import pandas as pd

from fsframe.selection.record import Decision, Record, ResultRecord, to_records

_CHANGES = {(False, True): "added", (True, False): "dropped", (True, True): "kept"}
_COLUMNS = ["feature", "change", "replaced_by", "previous_rank", "rank", "reason"]
_ABSENT = {"reason": "Not in the new table"}


def tabulate_changes(previous: ResultRecord, current: ResultRecord) -> pd.DataFrame:
    """Return a row for each feature that either result keeps: added, dropped, and then kept."""
    old, new = ({row["feature"]: row for row in to_records(r.columns)} for r in (previous, current))
    by_text = {str(name): name for name in new.keys() - old.keys()}  # a file turns 7 into "7"
    old = {name if name in new else by_text.get(str(name), name): row for name, row in old.items()}
    old_kept, new_kept = _list_kept(old), _list_kept(new)
    # A dropped feature is also replaced by an added one that it used to cover.
    successors = {old[name].get("covered_by"): name for name in reversed(new_kept) if name in old}

    def find_replacement(name: Any) -> Any:
        cover = new.get(name, {}).get("covered_by")
        return cover if cover in new_kept else successors.get(name)

    rows = [
        {
            "feature": name,
            "change": change,
            "replaced_by": find_replacement(name) if change == "dropped" else None,
            "previous_rank": old.get(name, {}).get("rank"),
            "rank": new.get(name, {}).get("rank"),
            "reason": new.get(name, _ABSENT)["reason"],
        }
        for membership, change in _CHANGES.items()
        for name in new_kept | old_kept
        if (name in old_kept, name in new_kept) == membership
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    return frame.astype({"previous_rank": "Int64", "rank": "Int64"})


def _list_kept(rows: dict[Any, Record]) -> dict[Any, None]:
    """Return the selected and forced features as an ordered set, by rank."""
    kept = [name for name in rows if rows[name]["decision"] in (Decision.SELECTED, Decision.FORCED)]
    return dict.fromkeys(sorted(kept, key=lambda name: rows[name]["rank"]))
