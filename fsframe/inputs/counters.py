"""The summary counters that HTSeq and STAR write among the genes of a count matrix."""

from collections.abc import Hashable, Iterable

_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_STAR = ("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous")
_MIN_MATCH_COUNTS = {tuple(f"__{name}" for name in _HTSEQ): 1, _HTSEQ: 3, _STAR: 2}
"""How many names identify each set, since `ambiguous` alone can be an ordinary column."""


def find_summary_counters(names: Iterable[Hashable]) -> set[Hashable]:
    counters, name_set = set[Hashable](), set(names)
    for counter_names, min_match_count in _MIN_MATCH_COUNTS.items():
        if len(matched := name_set.intersection(counter_names)) >= min_match_count:
            counters |= matched
    return counters
