"""One step, from a batch of records to power, trips, drift and charge. It does no I/O and reads no clock."""
