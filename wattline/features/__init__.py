"""From seconds of telemetry to the inputs of a model."""
