"""threadlog beside its peers, measured in one run. See docs/benchmarks.md."""
