"""Carries parameters between the driver and its nodes, over Kafka or directly."""
