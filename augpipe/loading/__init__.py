"""Batches for training: from shards, or straight from a source."""
