"""The record: its signals, its wire format, its cleaning, and its resampling to 1 Hz."""
