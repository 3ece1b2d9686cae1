"""Topics, the producer, the reader of outputs, and a local broker."""
