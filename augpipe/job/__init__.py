"""A materialize job: its plan, its workers, its saved state, and the ways to launch it."""
