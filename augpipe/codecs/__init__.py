"""Image files: checking them, decoding them on the host, and encoding them."""
