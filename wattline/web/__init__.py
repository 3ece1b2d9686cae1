"""The reports and the fleet page."""
