"""Bringing the data of DeerFlow's stores and LangGraph's savers into a log."""
