"""Ranking learners on a table, and explaining the winner."""
