"""Questions about the past: a thread's story, the log at an earlier moment, and whether it is intact."""
