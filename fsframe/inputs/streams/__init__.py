"""Out-of-core input: a partitioned table as an in-memory sample and a stream of all rows."""
