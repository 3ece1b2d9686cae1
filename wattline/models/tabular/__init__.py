"""Learning from tables of trips, charging sessions or anything else: a row for each case."""
