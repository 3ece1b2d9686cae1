"""GB/T 32960.3, China's protocol for electric vehicles' telemetry, in its editions of 2016 and 2025.

Every code, block layout, scale and offset in this package is the protocol's.
"""
