"""Convert the user's tables, targets and study design to the engine's data."""
