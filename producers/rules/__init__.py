"""Pure decisions: from a thread's state, a request and the time, to events or a refusal."""
