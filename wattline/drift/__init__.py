"""Drift alarms: residual windows, detectors, and the monitor of the fleet."""
