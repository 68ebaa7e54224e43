"""`threadlog demo`: a real LangGraph agent on a scripted model."""
