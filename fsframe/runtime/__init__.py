"""Threads, clusters, memory limits, atomic writes, logging and progress reporting."""
