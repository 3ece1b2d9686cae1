"""The fleet page: who will not make it back, at a glance."""
