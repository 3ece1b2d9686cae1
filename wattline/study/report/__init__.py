"""The figures of the fleet report: days, what stands out, battery health and traces of power."""
