"""The first step: every file of a source, with archives opened, as an inventory."""
