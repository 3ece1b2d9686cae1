"""Comparing models, and explaining them."""
