"""Live feeds into Kafka."""
