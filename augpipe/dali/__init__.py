"""The DALI decoder, and the operators for users' own pipelines."""
