"""GB/T 32960 packets, built byte by byte."""

import functools
import operator
import struct
from datetime import datetime

VIN = "LZYTAGBW0E1000007"
NOON = datetime.fromisoformat("2024-01-31T12:00:00+08:00").timestamp()


def frame(command, payload=b"", vin=VIN, marker=b"##", encryption=1):
    body = struct.pack(">BB17sBH", command, 0xFE, vin.encode(), encryption, len(payload)) + payload
    return marker + body + bytes([functools.reduce(operator.xor, body)])


def report(second=0, command=2, amps=10_600, day=31, **options):
    vehicle = struct.pack(">4BHIHHB6x", 1, 1, 3, 1, 360, 10_000, 6000, amps, 87)
    return frame(command, bytes([24, 1, day, 12, second // 60, second % 60]) + vehicle, **options)
