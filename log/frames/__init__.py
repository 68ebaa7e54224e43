"""Live frames, kept apart from the log and only for a short time."""
