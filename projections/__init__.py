"""Replay of the log into DuckDB, and the cache of thread state in front of it."""
