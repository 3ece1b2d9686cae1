"""A history: a folder of Parquet by day, with the 1 Hz records, every output and the state that made them."""
