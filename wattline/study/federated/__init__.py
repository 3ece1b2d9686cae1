"""Training one model across depots, none of which shares a row."""
