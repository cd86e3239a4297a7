"""Templates of the notices, limits and warnings of a fit, for `str.format`."""

TARGET_LEAKAGE = (
    "Possible target leakage: {features}. Each alone explains at least {fraction:.1%} of the "
    "target's variation; drop any that is not known at prediction time."
)
UNUSED_SLOT = "{slot}: {component} has no effect, since {rule} never called it."
NO_RECIPE = "This result holds no recipe: {cause}."
ORDER_IGNORED = "This method cannot use the target's order, and takes it as classes."
DESCRIPTION_FAILED = "{component} could not describe itself: {error!r}"
CLAIM_VOIDED_BY_PADDING = "min_features has added columns that the evidence does not support"
NO_CANDIDATE = "None could be tested: see each column's reason"
EMPTY_SELECTION = "No column was found to matter"
EMPTY_SELECTION_PADDED = EMPTY_SELECTION + "; min_features pads the selection to {min_features}"


def describe_inferred_task(class_count: int, other_task: str) -> str:
    reading = f"{class_count} classes" if class_count else "a quantity"
    return f"The target's whole numbers are taken for {reading}; else set task='{other_task}'."
