"""DeerFlow's own tests, run against the plugin's stores: `python -m tests.deerflow.suite`."""
