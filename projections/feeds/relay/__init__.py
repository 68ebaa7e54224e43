"""Publishing counted events to a plain Kafka topic, for consumers that know nothing of threadlog."""
