"""Every published row and flag, and the registry of outputs."""
