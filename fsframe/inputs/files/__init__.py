"""Read tables from files, and write them back with their values unchanged."""
