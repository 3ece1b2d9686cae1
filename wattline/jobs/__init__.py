"""Each job from sources to results. The command line and the Python interface both call these."""
