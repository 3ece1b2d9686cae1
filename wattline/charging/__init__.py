"""Duties, forecasts of their energy, and the charging requests that follow."""
