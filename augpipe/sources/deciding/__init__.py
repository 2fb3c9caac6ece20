"""The second step: each image's split and label, from the inventory and the contents of its tables alone."""
