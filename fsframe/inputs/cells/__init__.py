"""Type inference for text columns of files and frames: numbers, dates or categories."""
