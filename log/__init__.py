"""The append-only log, embedded or on Kafka, and the rule of which records count."""
