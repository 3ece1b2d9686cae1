"""State that lasts: per-vehicle tables for kernels, checkpoints by name, and migrations."""
