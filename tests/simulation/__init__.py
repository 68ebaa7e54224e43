"""A seeded simulation: the real stores, committer and projector over a log that misbehaves."""
