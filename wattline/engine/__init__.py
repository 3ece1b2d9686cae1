"""The two steps, per vehicle and per fleet. They do no I/O and read no clock."""
