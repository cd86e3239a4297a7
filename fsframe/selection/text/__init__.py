"""Every sentence about a result. The rest of `fsframe.selection` passes records."""
