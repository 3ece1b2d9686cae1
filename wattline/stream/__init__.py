"""The Faust worker, and a local Apache Kafka to run it against."""
