"""What a result keeps of the data: counts, quantiles and curves, within the disclosure rule."""
