"""Telling people of alerts and drift alarms."""
