"""The figures of the report and of `fsframe.plots`. Each draws on `ax`, and returns it."""
