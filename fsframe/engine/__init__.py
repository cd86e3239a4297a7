"""Filter once, then repeat rounds until the stopping rule is done."""
