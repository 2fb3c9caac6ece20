"""Checking and cutting baseline JPEGs without decoding them."""
