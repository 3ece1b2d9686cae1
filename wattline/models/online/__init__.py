"""The online correction of a prediction, and its interval."""
