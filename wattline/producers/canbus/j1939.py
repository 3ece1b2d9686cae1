"""SAE J1939's identifiers, its ranges of valid values, and its messages of several packets (J1939-21)."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

TRANSPORT_PGNS = _CONNECTION_MANAGEMENT, _DATA_TRANSFER = 0xEC00, 0xEB00
_REQUEST_TO_SEND, _BROADCAST, _ABORT = 16, 32, 255
_EVERYONE = 0xFF
_PACKET_BYTES = 7


def pgn(frame_id: int) -> int:
    """Return the parameter group number in a 29-bit `frame_id`, without its priority, source or destination.

    >>> hex(pgn(0x18FEF100))
    '0xfef1'
    """
    group = frame_id >> 8 & 0x3FFFF
    return group & 0x3FF00 if group >> 8 & 0xFF < 240 else group


def is_j1939(message: Any) -> bool:
    """Return whether the DBC marks the cantools `message` as J1939."""
    return message.is_extended_frame and message.protocol == "j1939"


def highest_raw(message: Any, signal: Any) -> float:
    """Return the highest raw reading of a `message`'s `signal`. Above it are J1939's "error" and "not available"."""
    if is_j1939(message) and not signal.is_signed and signal.length % 8 == 0:
        return (0xFB << signal.length - 8) - 1
    return 2**signal.length - 3 if is_j1939(message) and signal.length in (2, 4) else float("inf")


@dataclass
class _Transfer:
    group: int
    size: int
    data: bytearray


class Reassembler:
    """Joins the packets of broadcast and of addressed transfers, by listening alone.

    Args:
        wanted: The PGNs to reassemble.

    >>> transport = Reassembler({0xFF10})
    >>> transport.add("can0", 0x1CECFFF3, bytes.fromhex("20090002ff10ff00"))
    >>> transport.add("can0", 0x1CEBFFF3, b"\\x01seven b")
    >>> frame_id, data = transport.add("can0", 0x1CEBFFF3, b"\\x02y2-----")
    >>> hex(frame_id), data
    ('0xff10f3', b'seven by2')
    """

    def __init__(self, wanted: Container[int]) -> None:
        self._wanted = wanted
        self._transfers: dict[tuple[Any, int, int], _Transfer] = {}

    def add(self, channel: Any, frame_id: int, data: bytes) -> tuple[int, bytes] | None:
        """Take a frame of one of the `TRANSPORT_PGNS`, with its `channel`, `frame_id` and `data`.

        Returns:
            The id, without a priority, and the data of the message that it completes, if any.

        Raises:
            ValueError: If it shows that a wanted message has lost a packet.
        """
        source, destination = frame_id & 0xFF, frame_id >> 8 & 0xFF
        key = channel, source, destination
        if len(data) > 1 and pgn(frame_id) == _DATA_TRANSFER and key in self._transfers:
            return self._add_packet(key, data)
        if len(data) < 8 or pgn(frame_id) != _CONNECTION_MANAGEMENT:
            return None
        group = int.from_bytes(data[5:8], "little")
        if data[0] == _ABORT:  # Either end may send it.
            for ends in (key, (channel, destination, source)):
                if ends in self._transfers and self._transfers[ends].group == group:
                    del self._transfers[ends]
        elif data[0] in (_REQUEST_TO_SEND, _BROADCAST):
            unfinished = self._transfers.pop(key, None)
            if group in self._wanted:
                self._transfers[key] = _Transfer(group, int.from_bytes(data[1:3], "little"), bytearray())
            if unfinished and unfinished.data:
                raise ValueError(f"the last message of PGN {unfinished.group} was left unfinished")
        return None

    def _add_packet(self, key: tuple[Any, int, int], data: bytes) -> tuple[int, bytes] | None:
        transfer, (_, source, destination) = self._transfers[key], key
        start = (data[0] - 1) * _PACKET_BYTES
        if start != len(transfer.data) and destination == _EVERYONE:
            del self._transfers[key]
            raise ValueError(f"a message of PGN {transfer.group} lost a packet")
        # A receiver asks again for what it missed, so an addressed transfer can go back.
        if 0 <= start <= len(transfer.data):
            transfer.data[start:] = data[1 : 1 + _PACKET_BYTES]
        if len(transfer.data) < transfer.size:
            return None
        del self._transfers[key]
        return transfer.group << 8 | source, bytes(transfer.data[: transfer.size])
