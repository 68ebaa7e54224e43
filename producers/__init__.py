"""All that writes facts: the rules, the stores, the checkpointer and the worker."""
