"""The events of the log: their Avro schemas, their models, the codec and the error types."""
