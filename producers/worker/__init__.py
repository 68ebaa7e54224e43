"""Taking a LangGraph run from admission to its final status, in this process or after a crash in another."""
