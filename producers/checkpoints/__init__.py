"""The LangGraph checkpointer, which stores each value as its difference from earlier ones."""
