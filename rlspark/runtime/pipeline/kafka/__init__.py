"""The Kafka transport, and a local broker for it."""
