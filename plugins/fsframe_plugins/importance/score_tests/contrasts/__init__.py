"""Linear contrasts of the columns: for `reference`, `effect_scale` and `min_effect`."""
