"""Tests of effect modification, for the option `interact_with`."""
