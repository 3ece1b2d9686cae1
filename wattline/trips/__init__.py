"""Trips, idle spells and charging sessions, with their energy and distance."""
