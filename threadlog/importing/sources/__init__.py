"""Reading what is to be imported. Nothing here writes to a source or to the log."""
