"""The DALI pipeline, and the operators for users' own pipelines."""
