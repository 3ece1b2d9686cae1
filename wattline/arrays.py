"""Type aliases for NumPy data."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]
"""A table, as arrays of one length by name."""
