"""Wattline beside its peers. `make bench` runs all of them, and `make bench ONLY="forest replay"` some."""
