"""Baseline JPEG: checking and cutting files without decoding them, and encoding whole batches."""
