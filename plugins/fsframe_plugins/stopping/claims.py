"""The FDR statement that rules share."""

from fsframe import Claim, Data


def describe_null_hypothesis(data: Data) -> str:
    """Complete "the selected columns are …" for a false discovery."""
    hypothesis = data.hypothesis
    if hypothesis.modifier is not None:
        size = f" by more than {hypothesis.min_effect:g}" * bool(hypothesis.min_effect)
        return f"not modified{size} in their relation to the target"
    if hypothesis.min_effect:
        return f"without a true effect above {hypothesis.min_effect:g} in absolute value"
    if hypothesis.reference is not None and data.n_classes > 2:
        return "without a true difference from the reference class in a tested contrast"
    return "unrelated to the target"


def create_fdr_claim(fdr: float, null_hypothesis: str, discoveries: str = "columns") -> Claim:
    return Claim(
        fdr,
        f"On average over many studies like this one, at most {100 * fdr:g}% of the selected "
        f"{discoveries} are {null_hypothesis}. That is no count for this table: where nothing "
        f"matters, up to one run in {1 / fdr:.0f} still selects something. A selected column is "
        "not shown to cause the target, and one left out may be too weak to see.",
    )
