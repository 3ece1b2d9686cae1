"""The Faust worker: its partition tasks, transactions and monitoring."""
