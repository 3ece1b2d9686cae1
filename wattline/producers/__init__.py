"""Where records come from, and how they get into Kafka."""
