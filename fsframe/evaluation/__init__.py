"""Compare selectors by held-out performance, by stability, and on simulated data."""
